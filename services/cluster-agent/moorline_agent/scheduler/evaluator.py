"""Fits pods within a budget of CPU time, so that a costly one holds up neither the others nor the agent's Lease."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from moorline_agent.cluster import POD_SECONDS
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import yield_to_others
from moorline_model.reasons.verdicts import Verdict
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import OVER_BUDGET, evaluate
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.queue.scheduling_queue import RETRY_ALL_SECONDS
from moorline_scheduling.resolved_pod import ResolvedPod, pod_signature

_BRIEF_SECONDS = 0.03
"""The budget for one pod, soon after another has used up the full one."""
_REST_FACTOR = 5
_REST_SECONDS = _REST_FACTOR * POD_SECONDS
_SLOW_SECONDS = 0.02
_PAUSE_SECONDS = 0.01
_FORGET_SECONDS = 600


class Evaluator:
    """Pods that use up their budget take turns, and rest several times as long as they ran."""

    def __init__(self, state: ClusterState, clock: Clock) -> None:
        self._state = state
        self._clock = clock
        self._resting_until: dict[str, float] = {}
        """By signature."""
        self._brief_until = 0.0
        self._paused_until = 0.0
        self._yielded_at = 0.0

    async def let_others_run(self) -> None:
        """Gives the agent's other work a turn, if it is due. Call it before reading the state for an evaluation."""
        if self._clock.monotonic() - self._yielded_at > _SLOW_SECONDS:
            await yield_to_others()
            self._yielded_at = self._clock.monotonic()
        while self._clock.monotonic() < self._paused_until:
            await self._clock.sleep(_PAUSE_SECONDS)

    @contextlib.contextmanager
    def pacing(self) -> Iterator[None]:
        """Makes the next `let_others_run` pause if the block is slow."""
        started = self._clock.monotonic()
        yield
        now = self._clock.monotonic()
        if now - started > _SLOW_SECONDS:
            self._paused_until = now + _PAUSE_SECONDS

    def evaluate(self, resolved: ResolvedPod, **options: Any) -> Feasible | Verdict:
        """Calls the engine's `evaluate`, unless pods like this one are resting."""
        started = self._clock.monotonic()
        signature = resolved_signature(resolved) if self._resting_until else ""
        if started < self._resting_until.get(signature, 0):
            return OVER_BUDGET
        has_full_budget = started >= self._brief_until
        with self.pacing(), self._state.budget.at_most(math.inf if has_full_budget else _BRIEF_SECONDS):
            outcome = evaluate(self._state, resolved, **options)
        if outcome == OVER_BUDGET:
            self._rest(resolved_signature(resolved), self._clock.monotonic(), had_full_budget=has_full_budget)
        else:
            self._resting_until.pop(signature, None)
        return outcome

    def _rest(self, signature: str, now: float, *, had_full_budget: bool) -> None:
        """Makes a signature rest. After the full budget, that lasts until each of the others could have had it too."""
        resting = {key: until for key, until in self._resting_until.items() if now - until < _FORGET_SECONDS}
        if had_full_budget:
            self._brief_until = now + _REST_SECONDS
            resting[signature] = now + _REST_SECONDS + RETRY_ALL_SECONDS * len(resting.keys() - {signature})
        else:
            resting[signature] = self._brief_until + _REST_FACTOR * _BRIEF_SECONDS * len(resting)
        self._resting_until = resting


def resolved_signature(resolved: ResolvedPod) -> str:
    return pod_signature(resolved.pod, [entry.claim.spec for entry in resolved.claims])
