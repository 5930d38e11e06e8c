"""The agent's controllers. Each is a class with a `run` method, and `term.py` starts them all."""
