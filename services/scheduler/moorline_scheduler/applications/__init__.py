"""Places workloads, sends them and their supporting objects to the clusters, and moves them."""
