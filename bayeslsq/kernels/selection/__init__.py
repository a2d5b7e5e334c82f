"""Kernels over subsets of terms, for spike-and-slab priors."""
