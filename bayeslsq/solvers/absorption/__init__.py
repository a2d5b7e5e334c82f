"""Least squares on the indicator columns of factors with many levels."""
