"""From files to documents that know their own lines."""
