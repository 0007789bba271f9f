"""Python's side of an estimator: it feeds the loop, and does what the loop stops for."""
