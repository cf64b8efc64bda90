"""Keys, messages and stored records."""
