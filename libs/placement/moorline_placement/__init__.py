"""The engine: state in, decision and reasons out, with no I/O and no clock."""
