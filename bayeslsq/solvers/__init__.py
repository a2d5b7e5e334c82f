"""Triangular factors, ridge, lasso and least absolute deviations: arrays in, arrays out."""
