"""The built-in store: a folder on a volume, and the server in front of it."""
