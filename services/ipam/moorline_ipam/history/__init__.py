"""The fleet's history of who has had which address or VLAN id."""
