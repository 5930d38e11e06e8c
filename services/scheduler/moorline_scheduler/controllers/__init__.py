"""The hub's controllers. Each is a class with a `run` method, and `main.py` starts them all."""
