"""What Moorline adds to device allocation: parent NICs, VLAN ids and addresses."""
