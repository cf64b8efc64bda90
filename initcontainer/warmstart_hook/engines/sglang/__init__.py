"""All that the hook knows about SGLang."""
