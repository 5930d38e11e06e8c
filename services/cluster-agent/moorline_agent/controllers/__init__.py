"""The controllers that keep the cluster's claims, pods and grants as they should be."""
