"""The client for one cluster's API, with an informer and leader election on top of it."""
