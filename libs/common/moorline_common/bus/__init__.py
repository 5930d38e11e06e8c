"""Typed requests and publications over NATS."""
