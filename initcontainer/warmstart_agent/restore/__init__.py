"""Step 2 of a start: asks the registry for a cache, downloads it, and hands it to the hook."""
