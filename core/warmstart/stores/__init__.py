"""The kinds of store. Each passes the same conformance suite."""
