"""The exact likelihood of stationary autoregressive series with gaps, on plain arrays."""
