"""Validation and pre-warm Jobs."""
