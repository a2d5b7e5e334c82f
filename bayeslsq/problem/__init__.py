"""Bind the priors and the noise model to the data, and refuse improper posteriors."""
