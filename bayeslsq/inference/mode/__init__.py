"""Exact posterior modes, and the penalized fits that they equal."""
