"""The scheduling queue, which the hub and the agent both use."""
