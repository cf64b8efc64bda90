"""The agent's part in overlapping a server's start."""
