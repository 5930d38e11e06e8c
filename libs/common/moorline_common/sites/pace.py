"""How often a site repeats itself to the hub, and the hub looks at its sites, while nothing changes.

A large fleet does both less often, so that the hub's load at rest stays flat.
It also lets a busy site gather its changes for longer.
"""

_SLOWEST = 20.0
_SLOWEST_HEARTBEAT = 8.0


def slowdown(sites: int) -> float:
    """Returns how many times longer the waits are than in a fleet of up to ten sites."""
    return min(_SLOWEST, max(1.0, sites / 5 - 1))


def heartbeat_seconds(sites: int) -> float:
    """It slows down less than the rest, since the hub notices a dead site by it."""
    return min(_SLOWEST_HEARTBEAT, max(1.0, sites / 12.5))


def rejoin_seconds(sites: int) -> float:
    return 10 * heartbeat_seconds(sites)


def lease_report_seconds(sites: int) -> float:
    """Returns for how long after a report a site keeps to itself that it has leased more of its own grant."""
    return (slowdown(sites) - 1) / 2


def poll_seconds(sites: int) -> float:
    return min(1.0, heartbeat_seconds(sites) / 4)


def checkpoint_pause_seconds(sites: int) -> float:
    """Returns the least time between two checkpoints of a busy hub. Every site is sent each of them."""
    return max(0.1, heartbeat_seconds(sites) / 20)
