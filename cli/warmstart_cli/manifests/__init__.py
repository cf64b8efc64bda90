"""Reads Kubernetes manifests."""
