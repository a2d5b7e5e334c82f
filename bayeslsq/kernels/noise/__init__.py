"""The rows' side of a sweep: their losses, latent precisions and noise parameters."""
