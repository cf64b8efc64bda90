"""Step 1 of a start: turns what the hook has measured into the factors of a key."""
