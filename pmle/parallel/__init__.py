"""Threads, local processes and Dask."""
