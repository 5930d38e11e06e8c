"""Allocating the devices of any driver to claims."""
