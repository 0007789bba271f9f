"""Fitting a model to files, with no server."""
