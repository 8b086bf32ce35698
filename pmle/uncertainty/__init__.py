"""Intervals for an estimate, and checks of its fit."""
