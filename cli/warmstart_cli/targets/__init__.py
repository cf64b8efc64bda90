"""What a command works on: a store or a cluster."""
