"""Workload records: their lifecycle, and the one store that reads and writes them."""
