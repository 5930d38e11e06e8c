"""Tells listeners of the state's events, or during a simulation holds them back and records how to undo each change."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from moorline_scheduling.events import ClusterEvent


@dataclass
class Transaction:
    undo: list[tuple[Callable[..., object], tuple[Any, ...]]] = field(default_factory=list)
    events: set[ClusterEvent] = field(default_factory=set)
    kept: bool = False


class ChangeLog:
    def __init__(self) -> None:
        self._listeners: list[Callable[[ClusterEvent], None]] = []
        self._open: list[Transaction] = []

    def subscribe(self, listener: Callable[[ClusterEvent], None]) -> None:
        """Has the listener called for each event. The state may be half changed then, so it must only take note."""
        self._listeners.append(listener)

    def emit(self, event: ClusterEvent) -> None:
        if self._open:
            self._open[-1].events.add(event)
            return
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
                for event in transaction.events:
                    self.emit(event)
