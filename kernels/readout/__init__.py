"""What is said of an estimator. It writes nothing that learning reads."""
