"""Render data frames and posterior draws as terminal tables, plots and HTML."""
