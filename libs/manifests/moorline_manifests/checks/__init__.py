"""What `check` finds beyond the reader: problems between objects, and what the engine would refuse."""
