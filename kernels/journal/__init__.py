"""What has happened in a stream: counts and events."""
