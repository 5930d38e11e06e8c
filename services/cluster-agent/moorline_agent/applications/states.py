"""The state of each ordered object, as a log of changes that the schedulers follow."""

import itertools
from collections.abc import Callable

from moorline_common import messages as m
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import ObjectState

_PAGE = 2000


class StateLog:
    def __init__(self, term: str) -> None:
        self._term = term
        self.changes = 0
        self._states: dict[Reference, tuple[int, ObjectState]] = {}
        """In the order of their last changes."""
        self._listeners: list[Callable[[ObjectState], None]] = []

    def on_change(self, listener: Callable[[ObjectState], None]) -> None:
        self._listeners.append(listener)

    def get(self, reference: Reference) -> ObjectState | None:
        return self._states[reference][1] if reference in self._states else None

    def set(self, state: ObjectState) -> None:
        if state != self.get(state.object):
            self.changes += 1
            self.forget(state.object)
            self._states[state.object] = self.changes, state
            for listener in self._listeners:
                listener(state)

    def forget(self, reference: Reference) -> None:
        self._states.pop(reference, None)

    def of(self, references: list[Reference]) -> m.ObjectStates:
        return m.ObjectStates(self._term, tuple(self._states[one] for one in references if one in self._states))

    async def since(self, request: m.ListStates) -> m.ObjectStates:
        """Returns the oldest of the changes that the asker lacks."""
        after = request.after if request.term == self._term else 0
        newer = list(itertools.takewhile(lambda change: change[0] > after, reversed(self._states.values())))
        return m.ObjectStates(self._term, tuple(newer[::-1][:_PAGE]))
