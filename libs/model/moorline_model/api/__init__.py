"""Moorline's own types, which travel in messages or are printed."""
