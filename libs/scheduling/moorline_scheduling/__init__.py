"""The scheduling engine. It decides where a pod fits, or why it does not, with no I/O and no clock of its own."""
