"""The pod's connection to the gateway."""
