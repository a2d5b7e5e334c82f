"""The errors' distribution: one module per noise model and per correlation, and their protocols."""
