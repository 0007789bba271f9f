"""Work on recorded samples: building a model from them, free runs, and descents."""
