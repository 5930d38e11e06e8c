"""The plugin interface, the registry of plugins, and the runtime that calls them."""
