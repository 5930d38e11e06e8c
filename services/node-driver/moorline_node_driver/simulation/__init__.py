"""Simulated nodes: the real driver on simulated links, called by a stand-in for the kubelet."""
