"""Validate columns and convert them to float64 values or categorical codes."""
