"""Delivery of samples to a server: what it has had, spools, relays and the MQTT bridge."""
