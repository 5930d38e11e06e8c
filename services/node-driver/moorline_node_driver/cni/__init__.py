"""Runs CNI plugins."""
