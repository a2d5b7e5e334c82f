"""`check_assumptions`: residuals, and a test of each assumption of the linear model."""
