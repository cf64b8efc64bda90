"""Step 4 of a start: sends its report, and uploads its cache."""
