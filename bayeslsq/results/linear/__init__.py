"""Linear functions of the coefficients: hypotheses, marginal means and marginal effects."""
