"""What the agent measures."""

import contextlib
from collections.abc import Callable, Iterator

from prometheus_client import Counter, Gauge

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.metrics import timing
from moorline_model.api.reports import Timings

SAMPLE = timing("agent_sample", "Answering one sample request.")
COMMIT_PHASES = timing("agent_commit_phase", "The seven phases of a commit.", "phase")
COMMITS = Counter("moorline_agent_commits", "Commits by outcome.", ["outcome"])
SCALE_UP = timing("agent_scale_up", "From a waiting pod to the replicas write, and from there to its nodes.", "phase")
SCALINGS = Counter("moorline_agent_scalings", "Node groups grown, shrunk, or backed off from.", ["event"])
WAITING = Gauge("moorline_agent_waiting_pods", "The cluster's own unbound, ungated pods that are Moorline's to place.")
SET_ASIDE = Gauge("moorline_agent_set_aside_addresses", "Addresses kept from pods, as another host answered for them.")
DOUBLE_ALLOCATIONS = Gauge("moorline_agent_double_allocations", "Devices, of any driver, that have too many holders.")
GAVE_WAY = Counter("moorline_agent_gave_way", "Pods deleted before they started, as another pod had their device.")
RULINGS = Counter("moorline_agent_rulings", "Other schedulers' allocations and bindings, by outcome.", ["outcome"])
EVICTIONS = Counter("moorline_agent_evictions", "Pods evicted to make room for another, by cause.", ["cause"])
for _ruling in ("allowed", "denied", "unchecked"):
    RULINGS.labels(_ruling)
for _outcome in ("done", "refused", "unknown", "waiting"):
    COMMITS.labels(_outcome)
for _cause in ("preemption", "rollout"):
    EVICTIONS.labels(_cause)
for _phase in ("decide", "provision"):
    SCALE_UP.labels(_phase)
for _event in ("up", "down", "timeout"):
    SCALINGS.labels(_event)
_PHASES = [COMMIT_PHASES.labels(phase) for phase in Timings.__struct_fields__]


@contextlib.contextmanager
def counting(waiting: Callable[[], int]) -> Iterator[None]:
    """Exports the number of waiting pods for as long as this agent leads."""
    WAITING.set_function(waiting)
    try:
        yield
    finally:
        WAITING.set_function(int)


class Stopwatch:
    """Adds up the phases of one commit. A phase is a field of Timings, and phases may nest."""

    def __init__(self, clock: Clock, started: float) -> None:
        self._now = clock.monotonic
        self._seconds = dict.fromkeys(Timings.__struct_fields__, 0.0)
        self._open: list[tuple[str, float]] = []
        self._lapped = started

    def lap(self, name: str) -> None:
        """Adds a phase that lasted from the lap before, or from the start, until now."""
        now = self._now()
        self._seconds[name] += now - self._lapped
        self._lapped = now

    def phase(self, name: str) -> "Stopwatch":
        """Times a `with` block."""
        self._open.append((name, self._now()))
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        name, started = self._open.pop()
        self._seconds[name] += self._now() - started

    def finish(self) -> Timings:
        for histogram, seconds in zip(_PHASES, self._seconds.values(), strict=True):
            histogram.observe(seconds)
        return Timings(*[int(seconds * 1e6) / 1000 for seconds in self._seconds.values()])
