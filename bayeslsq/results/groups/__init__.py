"""Using a fit with group effects: its estimates, predictions and plot."""
