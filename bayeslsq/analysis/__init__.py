"""Analyses that combine several fits, or diagnose one fit."""
