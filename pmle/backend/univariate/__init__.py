"""Components that are families for one column, from the graphs of their PyMC densities."""
