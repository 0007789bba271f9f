"""The demo's simulated cars."""
