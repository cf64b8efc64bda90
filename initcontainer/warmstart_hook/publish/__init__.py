"""Step 4 of a start: what the agent needs of the engine's own user before it can upload."""
