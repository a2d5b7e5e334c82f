"""Markov chain sampling: one driver, and a sampler for each shape of problem."""
