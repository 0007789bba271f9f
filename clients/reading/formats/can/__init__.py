"""CAN frames from logs and buses, decoded with a database."""
