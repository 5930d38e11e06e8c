"""What can be changed in a simulation, beyond the state's own `put`, `remove` and `reserve`."""

import contextlib
from collections.abc import Iterable

from moorline_model.network.addresses import AddressSet
from moorline_model.network.subnets import Subnet
from moorline_scheduling.cache.addresses import AddressSpace
from moorline_scheduling.cache.change_log import ChangeLog, Transaction


class Simulation:
    """What `ClusterState.simulate` yields."""

    def __init__(self, changes: ChangeLog, transaction: Transaction, cleanup: contextlib.ExitStack) -> None:
        self._changes = changes
        self._transaction = transaction
        self._cleanup = cleanup

    def grant_obtainable(self, space: AddressSpace) -> None:
        """Grants the cluster every address, and every share of a limit, that it could get."""
        self._changes.on_undo(space.namespaces.set_shares, space.namespaces.shares)
        space.namespaces.set_shares(None)
        self._changes.on_undo(space.restore_grant, space.granted, space.free)
        space.grant(space.obtainable())

    def grant_unused(self, space: AddressSpace) -> None:
        """Grants the cluster even what other clusters use. It is for pods that will first have stopped there."""
        self.grant_obtainable(space)
        space.grant(AddressSet.everything())

    def declare(self, space: AddressSpace, subnets: Iterable[Subnet]) -> None:
        """Adds or replaces Subnets."""
        before = space.plan.subnets
        self._changes.on_undo(space.declare, before.values())
        space.declare((before | {subnet.name: subnet for subnet in subnets}).values())

    def prefer(self, space: AddressSpace, addresses: Iterable[int]) -> None:
        """Has these addresses given out before any other, until the simulation ends."""
        self._cleanup.callback(space.preferred.clear)
        space.preferred.extend(addresses)

    def keep(self, *, quietly: bool = False) -> None:
        """Makes the changes real when the block ends. Their events are then emitted, unless `quietly` is set."""
        self._transaction.kept = True
        if quietly:
            self._transaction.events.clear()
