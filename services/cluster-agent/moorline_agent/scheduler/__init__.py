"""Chooses nodes and binds pods. Fleet pods and the cluster's own share its queue and its binder."""
