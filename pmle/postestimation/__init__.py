"""What is done with a finished fit: comparison, prediction and simulation."""
