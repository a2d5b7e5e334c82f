"""Whiten rows and reduce them to a triangular factor."""
