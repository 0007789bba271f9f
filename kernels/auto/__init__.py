"""The model that needs no settings: a race among ordinary specs, judged by free runs on the archive."""
