"""What the services share: messages, subjects, the bus, metrics and the service shell."""
