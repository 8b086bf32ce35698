"""Specs -> PyMC graphs -> likelihoods. The only package that builds PyMC graphs."""
