"""Independent draws from posteriors that are normal given at most one scalar."""
