"""Sandwich covariances of least squares, from a further pass over the rows."""
