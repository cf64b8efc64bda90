"""Demos of a miss, a trial and a hit. They use the same real parts as the tests."""
