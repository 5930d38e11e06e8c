"""The parts of Kubernetes' and Cluster API's types that Moorline reads."""
