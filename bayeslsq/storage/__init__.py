"""Save a fitted model without its rows, and load it."""
