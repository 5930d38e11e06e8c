"""What a node group's next node would be, and which nodes it has now."""
