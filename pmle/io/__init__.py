"""Files and frames -> a table of columns."""
