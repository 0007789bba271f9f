"""Fits linear models to recorded samples: a long ARX model, its reduction, and refinement by the prediction error."""
