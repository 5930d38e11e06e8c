"""Runs CNI plugins, and installs the chained plugin through which the container runtime calls the driver."""
