"""Learns of pods' sandboxes from the container runtime, as a plugin of its Node Resource Interface (NRI)."""
