"""Keeps the Subnets and grants their addresses to clusters."""
