"""Answers the page's searches among the cluster's pods, workloads and nodes. It changes nothing."""
