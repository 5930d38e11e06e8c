"""The port to one cluster's API, its adapters and the watch loop."""
