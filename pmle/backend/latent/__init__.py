"""Latent classes, in which the columns are independent."""
