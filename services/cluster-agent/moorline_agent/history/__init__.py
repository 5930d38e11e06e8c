"""Who has had which address or VLAN id, and when."""
