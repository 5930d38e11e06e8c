"""The requests that users send to the hub. Any scheduler answers them."""
