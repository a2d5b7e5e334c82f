"""`compare`: fit each prior, rank the fits by LOO, and format the result."""
