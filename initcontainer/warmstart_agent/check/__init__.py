"""Step 3 of a start: decides how it went, and whether its cache is to blame."""
