"""Dynamic Resource Allocation: finds the devices of any driver for a pod's claims on one node."""
