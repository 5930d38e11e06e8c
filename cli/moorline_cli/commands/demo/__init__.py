"""`moorline demo`: its flags. `run` does the work."""


def demo() -> None:
    """Start a simulated fleet, place some pods, show what happened, and stop."""
    from moorline_cli.commands.demo.run import run

    run()
