"""Parse a formula and evaluate it to the columns of the design matrix."""
