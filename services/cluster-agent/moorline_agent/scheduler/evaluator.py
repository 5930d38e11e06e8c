"""Fits pods within a budget of CPU time, so that a costly one holds up neither the others nor the agent's Lease."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from moorline_model.reasons.verdicts import Invalid, Unschedulable, blocked
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.framework.runtime import Feasible, evaluate
from moorline_scheduling.resolved_pod import ResolvedPod, pod_signature

POD_SECONDS = 0.5
"""Of CPU, for one try at one pod. What it worked out is kept, so the next try goes further."""
_BRIEF_SECONDS = 0.03
"""The same, soon after a pod has used up its budget."""
_REST_FACTOR = 5
_REST_SECONDS = _REST_FACTOR * POD_SECONDS
_RETRY_SECONDS = 15
"""How often a waiting pod is tried again if nothing changes."""
_SLOW_SECONDS, _BREATH_SECONDS = 0.02, 0.01
_FORGET_SECONDS = 600
OVER_BUDGET = blocked("work-budget")


class Evaluator:
    """Pods that use up their budget take turns, and rest several times as long as they ran."""

    def __init__(self, state: ClusterState, clock: Callable[[], float] = time.monotonic) -> None:
        self._state = state
        self._clock = clock
        self._resting_until: dict[str, float] = {}
        """By shape."""
        self._wary_until = 0.0
        self._breathing_until = 0.0

    async def breathe(self) -> None:
        """Lets the agent's other work run after a slow evaluation. Call it before reading the state for the next."""
        while self._clock() < self._breathing_until:
            await asyncio.sleep(_BREATH_SECONDS)

    def evaluate(self, resolved: ResolvedPod, **options: Any) -> Feasible | Unschedulable | Invalid:
        """As the engine's."""
        started = self._clock()
        shape = _shape(resolved) if self._resting_until else ""
        if started < self._resting_until.get(shape, 0):
            return OVER_BUDGET
        full = started >= self._wary_until
        with self._state.budget.at_most(POD_SECONDS if full else _BRIEF_SECONDS):
            outcome = evaluate(self._state, resolved, **options)
        now = self._clock()
        if now - started > _SLOW_SECONDS:
            self._breathing_until = now + _BREATH_SECONDS
        if outcome == OVER_BUDGET:
            self._rest(_shape(resolved), now, full=full)
        else:
            self._resting_until.pop(shape, None)
        return outcome

    def _rest(self, shape: str, now: float, *, full: bool) -> None:
        """A shape that had the full budget rests until each of the others could have had it too."""
        resting = {key: until for key, until in self._resting_until.items() if now - until < _FORGET_SECONDS}
        if full:
            self._wary_until = now + _REST_SECONDS
            resting[shape] = now + _REST_SECONDS + _RETRY_SECONDS * len(resting.keys() - {shape})
        else:
            resting[shape] = self._wary_until + _REST_FACTOR * _BRIEF_SECONDS * len(resting)
        self._resting_until = resting


def _shape(resolved: ResolvedPod) -> str:
    return pod_signature(resolved.pod, [each.claim.spec for each in resolved.claims])
