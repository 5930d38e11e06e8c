"""Which NATS servers Moorline runs on."""

import re
import sys


def too_old(version: str, *, replicated: bool = False) -> str | None:
    """Says why a server of this version is refused, and how to get a newer one. None means that it will do.

    Before 2.10 a server cannot sync each write. Before 2.11 a replica that restarts can drop acknowledged writes.
    """
    least = (2, 11) if replicated else (2, 10)
    if _release(version) >= least:
        return None
    needed = f"{least[0]}.{least[1]} or later{' for a replicated store' * replicated}"
    return f"NATS {version} can lose acknowledged writes, and Moorline needs {needed}. {how_to_install()}"


def syncs_a_batch_once(version: str) -> bool:
    """Returns whether an atomic batch saves syncs. Earlier servers that take one sync each of its writes."""
    return _release(version) >= (2, 15)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def how_to_install() -> str:
    if sys.platform == "darwin":
        return "Get it with `brew install nats-server`"
    return "Get it with `make nats` in Moorline's checkout, or `go install github.com/nats-io/nats-server/v2@latest`"
