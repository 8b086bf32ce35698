"""Run folders and experiments."""
