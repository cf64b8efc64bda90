"""Reads and writes Kubernetes objects."""
