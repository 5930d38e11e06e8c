"""The `moorline` command."""
