"""Publishes a node's NICs and makes the interfaces in its pods."""
