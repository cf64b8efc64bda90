"""Overlaps what an engine's server does in series as it starts: its processes' imports, and reading files."""
