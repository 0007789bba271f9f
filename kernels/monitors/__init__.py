"""Evidence that the loop gathers: excitation, fit, change and drift, and the verdicts and alerts drawn from it."""
