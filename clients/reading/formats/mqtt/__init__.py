"""JSON messages from an MQTT broker."""
