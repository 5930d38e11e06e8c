"""The scheduling rules. Each module declares one `Plugin`, and `framework.registry` lists them."""
