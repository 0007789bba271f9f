"""From files and buses to a model's aligned samples. Nothing here knows a server."""
