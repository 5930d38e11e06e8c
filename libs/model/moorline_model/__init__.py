"""Pure data: API types, quantities, address sets, CNI configs, leases and reports."""
