"""Tells listeners of the state's events, or during a simulation holds them back and records how to undo each change."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from moorline_scheduling.events import ClusterEvent


@dataclass
class Transaction:
    undo: list[tuple[Callable[..., object], tuple[Any, ...]]] = field(default_factory=list)
    events: list[tuple[ClusterEvent, object]] = field(default_factory=list)
    kept: bool = False


class ChangeLog:
    def __init__(self) -> None:
        self._listeners: list[Callable[[ClusterEvent], None]] = []
        self._subject_listeners: list[Callable[[ClusterEvent, object], None]] = []
        self._open: list[Transaction] = []

    def subscribe(self, listener: Callable[[ClusterEvent], None]) -> None:
        """Has the listener called for each event. The state may be half changed then, so it must only take note."""
        self._listeners.append(listener)

    def subscribe_to_subjects(self, listener: Callable[[ClusterEvent, object], None]) -> None:
        """Does as `subscribe`, for a listener that also gets each event's subject."""
        self._subject_listeners.append(listener)

    def emit(self, event: ClusterEvent, subject: object = None) -> None:
        """The subject of POD_REMOVED is the node's name. That of CLAIM_RELEASED is the claim, or the addresses."""
        if self._open:
            self._open[-1].events.append((event, subject))
            return
        for subject_listener in self._subject_listeners:
            subject_listener(event, subject)
        for listener in self._listeners:
            listener(event)

    def on_undo(self, undo: Callable[..., object], *arguments: Any) -> None:
        """Records the call that takes back the change which is about to be made."""
        if self._open:
            self._open[-1].undo.append((undo, arguments))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Undoes the block's changes in reverse order, and drops its events, unless it is `kept`."""
        transaction = Transaction()
        self._open.append(transaction)
        try:
            yield transaction
        finally:
            if not transaction.kept:
                for undo, arguments in reversed(transaction.undo.copy()):
                    undo(*arguments)
            self._open.pop()
            if transaction.kept:
                for undo, arguments in transaction.undo:
                    self.on_undo(undo, *arguments)
                for event, subject in transaction.events:
                    self.emit(event, subject)
