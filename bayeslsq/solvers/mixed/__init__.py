"""Linear mixed models on plain arrays: y = X beta + Z b + e, with b normal and independent across levels."""
