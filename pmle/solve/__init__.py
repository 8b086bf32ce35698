"""A model and a dataset -> the estimate and the verdict on it."""
