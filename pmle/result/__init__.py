"""Results as plain data, and their one summary. Nothing here imports NumPy or PyMC."""
