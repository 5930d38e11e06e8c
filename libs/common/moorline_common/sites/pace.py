"""How often a site repeats itself to the hub, and the hub looks at its sites, while nothing changes.

A large fleet does both less often, so that the hub's load at rest stays flat. Changes are always sent at once.
"""

_SLOWEST = 20.0
_SLOWEST_HEARTBEAT = 4.0


def slowdown(sites: int) -> float:
    """Returns how many times longer the waits are than in a fleet of up to ten sites."""
    return min(_SLOWEST, max(1.0, sites / 5 - 1))


def heartbeat_seconds(sites: int) -> float:
    """It slows down less than the rest, since the hub notices a dead site by it."""
    return min(_SLOWEST_HEARTBEAT, max(1.0, sites / 25))


def poll_seconds(sites: int) -> float:
    return heartbeat_seconds(sites) / 4
