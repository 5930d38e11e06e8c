"""Runs NATS and the services as child processes, for `up`, `demo` and the tests."""
