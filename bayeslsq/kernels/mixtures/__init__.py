"""One module per scale mixture of normals, shared by the priors and the noise models."""
