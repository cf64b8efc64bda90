"""Step 3 of a start: probes the engine, and tells the agent of errors, hangs and exits."""
