"""A tree of files as packs and a manifest, and back."""
