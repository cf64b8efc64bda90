"""Applies the rules to a store."""
