"""Rules that rule nodes out. Each module has one, as a function from a `Question` to `Rejection`s."""
