"""What the data can support: excitation, fit, change, and the verdicts and events drawn from them."""
