"""One module for each command. They are imported on demand, so that `--help` is quick."""
