"""Keeps the workloads and supporting objects that the hub has sent."""
