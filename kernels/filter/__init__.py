"""The state filter: it ties the states to the measurements, judges each by its innovation, and estimates the noise."""
