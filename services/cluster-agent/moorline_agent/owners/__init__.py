"""Addresses that outlive a pod: those of StatefulSet members, VMs and IPAMClaims."""
