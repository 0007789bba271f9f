"""The dashboard: static files that use only the public API, and the route that takes a dropped log."""
