"""Posteriors over subsets of terms, under spike-and-slab priors."""
