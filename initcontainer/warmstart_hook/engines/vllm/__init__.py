"""The hook's part in vLLM."""
