"""Decisions about entries, groups and workloads, as pure functions."""
