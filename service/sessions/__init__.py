"""One session in memory: its estimator, and what is remembered around it."""
