"""Publishes a start's cache: when, which files, and the upload."""
