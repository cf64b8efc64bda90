"""Runs engines, stores and clusters for the tests, the benchmarks and the demos."""
