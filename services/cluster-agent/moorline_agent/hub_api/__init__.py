"""The requests that the agent answers on the bus, and what it tells the hub unasked."""
