"""Simulated clusters and nodes, for `demo`, `up`, tests and benchmarks. No service imports it."""
