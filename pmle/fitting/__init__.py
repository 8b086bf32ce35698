"""The steps of a fit, in order: prepare, solve, choose, assess, record."""
