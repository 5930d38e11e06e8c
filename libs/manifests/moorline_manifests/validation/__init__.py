"""What one object must be like before any command uses it."""
