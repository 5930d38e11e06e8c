"""Allocates everything inside one cluster, and creates and binds its pods."""
