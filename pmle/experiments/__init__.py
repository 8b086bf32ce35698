"""Grids of configs and simulation studies."""
