"""The hook that keeps a container from starting without its pod's interfaces, whatever has become of the driver."""
