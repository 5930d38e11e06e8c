"""Decides which cluster and node each submitted pod goes to."""
