"""One cluster's nodes, pods, devices and addresses, as the engine counts them."""
