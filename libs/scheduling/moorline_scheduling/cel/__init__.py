"""Device selectors, in the CEL environment that Kubernetes gives them."""
