"""Pure data: Kubernetes types, Moorline's own types, networks, node groups and reasons."""
