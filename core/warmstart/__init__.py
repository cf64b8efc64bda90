"""Keys, packs, lifecycle rules, stores and the registry over them."""

__version__ = "0.2.0"
