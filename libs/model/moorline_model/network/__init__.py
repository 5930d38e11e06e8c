"""Addresses, Subnets, leases, CNI configs, and the rules for who owns an address or VLAN id."""
