"""PersistentVolumeClaims: which are bound, and which volume each of the others would get on a node."""
