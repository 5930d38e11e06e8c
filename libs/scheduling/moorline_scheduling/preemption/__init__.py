"""Finds the pods that have to leave so that another fits: for its priority, or for its Deployment's rollout."""
