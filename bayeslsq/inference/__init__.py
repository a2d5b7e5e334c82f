"""Modes and draws of a resolved problem."""
