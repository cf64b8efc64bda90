"""Step 2 of a start: takes over the cache folders, and moves a cache into place."""
