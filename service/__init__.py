"""The server: wire protocol, sessions, shards, stores and the HTTP API. Importing this package loads none of them."""
