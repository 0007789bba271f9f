"""What travels between a feed and the server. No I/O: the server and the clients both build on it."""
