"""`sampling_study`: the sampling distributions of estimators on a fixed design, by simulation."""
