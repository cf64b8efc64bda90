"""Decides how a start went, as pure functions."""
