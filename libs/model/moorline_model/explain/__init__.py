"""What `moorline explain` finds out about a pod, which situation that is, and how it is put into words."""
