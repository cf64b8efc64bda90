"""Sends reports, and uploads caches."""
