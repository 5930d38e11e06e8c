"""The doctor: two modules gather facts, from a cluster and from the bus, and the others judge them."""
