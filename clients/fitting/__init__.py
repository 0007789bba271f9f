"""Fitting a model to files with no server: the fit, its validation and its report."""
