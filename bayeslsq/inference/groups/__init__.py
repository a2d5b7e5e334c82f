"""Gibbs sampling with group effects. The sweeps are in `kernels.groups`."""
