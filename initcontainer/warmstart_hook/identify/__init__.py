"""Step 1 of a start: measures the factors of its key."""
