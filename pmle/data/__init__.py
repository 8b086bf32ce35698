"""Files and frames -> checked observations and design matrices."""
