"""Leave-one-out: which rows are scored, and their scores in closed form or by reweighting draws."""
