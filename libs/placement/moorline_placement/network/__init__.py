"""What Moorline adds to device allocation: parents, VLAN ids and addresses."""
