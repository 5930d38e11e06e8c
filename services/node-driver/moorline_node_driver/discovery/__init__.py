"""Finds the node's NICs, and decides which of them are offered to pods."""
