"""Measures the factors of a key."""
