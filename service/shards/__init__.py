"""A shard is the only writer of its sessions. It takes and returns messages (see `ports`), never sockets."""
