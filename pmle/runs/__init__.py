"""Run folders: saving, opening and repeating a fit."""
