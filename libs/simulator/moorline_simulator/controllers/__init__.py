"""Small stand-ins for the controllers of kube-controller-manager that make pods."""
