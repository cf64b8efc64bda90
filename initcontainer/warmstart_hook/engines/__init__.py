"""What knows an inference engine."""
