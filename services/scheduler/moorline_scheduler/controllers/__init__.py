"""The controllers that keep workload records in step with the clusters."""
