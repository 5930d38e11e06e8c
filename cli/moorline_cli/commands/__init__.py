"""One package or module for each command. `moorline_cli.main` lists them.

A command's flags are in its package's `__init__`, and its work is in `run` beside it. The flags import the work only
when the command runs, so that `--help` and shell completion stay quick.
"""
