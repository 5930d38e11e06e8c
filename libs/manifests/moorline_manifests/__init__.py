"""Reads users' files and translates their dialects into plain API objects."""
