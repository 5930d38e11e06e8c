"""Translators from other spellings to `resource.k8s.io/v1` and Moorline's own kinds."""
