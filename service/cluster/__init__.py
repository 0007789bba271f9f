"""Many nodes on one store. Each runs some of the shards, and passes on what is for the others."""
