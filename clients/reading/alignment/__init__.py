"""Turns signals that arrive at their own rates into a model's samples, the same way for every source."""
