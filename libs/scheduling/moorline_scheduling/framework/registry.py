"""Sorts the plugins' hooks by extension point, and answers what can be told from their declarations."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Invalid, Verdict
from moorline_scheduling.cache.node_table import Floats
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.events import OPENINGS, ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, PreBindWrite


class Registry:
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.pre_filters = [plugin.pre_filter for plugin in plugins if plugin.pre_filter]
        self.node_filters = [plugin.node_filter for plugin in plugins if plugin.node_filter]
        self.object_readers = [plugin.reads_objects for plugin in plugins if plugin.reads_objects]
        self.filters = [plugin.filter for plugin in plugins if plugin.filter]
        self.post_filters = [plugin.post_filter for plugin in plugins if plugin.post_filter]
        self.scores = {score.name: score for plugin in plugins for score in plugin.scores}
        self.default_weights: Mapping[str, float] = {
            name: score.weight for name, score in self.scores.items() if score.weight
        }
        self._pre_binds = [plugin.pre_bind for plugin in plugins if plugin.pre_bind]
        self._wakes_on: dict[ReasonCode, frozenset[ClusterEvent]] = {}
        for plugin in plugins:
            for code, events in plugin.wakes_on.items():
                self._wakes_on[code] = self._wakes_on.get(code, frozenset()).union(events)

    def wake_events(self, verdict: Verdict) -> frozenset[ClusterEvent]:
        """Returns the events after which a pod with this verdict is worth another try."""
        if isinstance(verdict, Invalid):
            return OPENINGS
        return frozenset().union(*(self._wakes_on.get(shortage.code, OPENINGS) for shortage in verdict.shortages))

    def has_node_preference(self, pod: Pod) -> bool:
        """Returns whether the pod itself says that it would rather have some nodes than others."""
        return any(score.is_asked_for(pod) for score in self.scores.values())

    def score(self, cycle: CycleState, weights: Mapping[str, float]) -> Floats:
        """Returns the weighted sum of the scores for each node."""
        total = np.zeros(len(cycle.state.table))
        constant = 0.0
        for name, weight in weights.items():
            values = self.scores[name].run(cycle) if weight else 0
            if isinstance(values, np.ndarray):
                total += values if weight == 1 else weight * values
            else:
                constant += weight * values
        total += constant
        return total.round(9, out=total)

    def pre_bind(self, reservation: Reservation) -> Iterable[PreBindWrite]:
        return [write for hook in self._pre_binds for write in hook(reservation)]
