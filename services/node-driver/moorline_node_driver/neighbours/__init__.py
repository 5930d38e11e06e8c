"""ARP and IPv6 neighbour discovery: asks whether an address is in use, and announces one that a pod has taken."""
