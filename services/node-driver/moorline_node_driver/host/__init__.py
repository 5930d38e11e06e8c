"""A real node: its NICs, its kubelet and its container runtime."""
