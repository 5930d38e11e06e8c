"""Grows and shrinks the cluster's Cluster API groups."""
