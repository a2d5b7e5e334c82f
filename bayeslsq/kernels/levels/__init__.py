"""Exact elimination on the indicator columns of several factors."""
