"""The cache folder that the engine uses."""
