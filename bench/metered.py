"""python -m bench.metered ARGUMENT...

Runs `moorline`, and counts how much of a simulated cluster's CPU time is the simulator's. A timer that runs on CPU time
interrupts the process. The tick is the simulator's in its own tasks and inside its API server. All else is the agent's:
that includes decoding the API server's answers, the event loop and the connection to NATS.
"""

import contextvars
import signal
from collections import Counter
from types import FrameType
from typing import Any

from prometheus_client import Gauge

from moorline_cli.main import main
from moorline_simulator import agent, apiserver

_TICK_SECONDS = 0.004
_in_simulator = contextvars.ContextVar("in_simulator", default=False)
_ticks: Counter[str] = Counter()


def _tick(_signal: int, frame: FrameType | None) -> None:
    while frame and frame.f_code.co_filename != apiserver.__file__:
        frame = frame.f_back
    _ticks["simulator" if frame or _in_simulator.get() else "agent"] += 1


def _marked(function: Any, *, is_simulator: bool) -> Any:
    """The tasks that the function starts inherit the mark."""

    async def call(*arguments: Any) -> None:
        _in_simulator.set(is_simulator)
        await function(*arguments)

    return call


if __name__ == "__main__":
    agent.run_on = _marked(agent.run_on, is_simulator=True)
    agent.run_agent = _marked(agent.run_agent, is_simulator=False)
    gauge = Gauge("moorline_bench_ticks", "Ticks of CPU time.", ["part"])
    gauge.labels("agent").set_function(lambda: _ticks["agent"])
    gauge.labels("simulator").set_function(lambda: _ticks["simulator"])
    signal.signal(signal.SIGPROF, _tick)
    signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)
    try:
        main()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
