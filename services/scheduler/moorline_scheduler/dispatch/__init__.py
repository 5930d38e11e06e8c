"""The scheduling cycle, which takes pending pods from the queue and commits them to clusters."""
