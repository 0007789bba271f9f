"""Sources of signals (files, CAN, MQTT, a simulated car), and their way to an estimator or a server."""
