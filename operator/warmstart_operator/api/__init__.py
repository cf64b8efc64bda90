"""The custom resources, annotations and labels."""
