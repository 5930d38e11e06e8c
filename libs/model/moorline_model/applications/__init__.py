"""Workloads and their supporting objects, as they are applied to the fleet."""
