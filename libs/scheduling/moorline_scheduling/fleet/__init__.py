"""The policy that chooses among clusters, for the hub and for `plan` alike."""
