"""Samples the posterior of the same likelihood, and compares it with the estimate."""
