"""What the agent stores in ConfigMaps, so that it outlives the agent."""
