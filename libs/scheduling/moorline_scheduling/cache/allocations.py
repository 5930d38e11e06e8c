"""The allocations of a cluster's owners, and which leases are attached to each.

An allocation holds its addresses and MACs by itself, so they stay taken whatever becomes of its pod.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.network.allocations import AddressAllocation, OwnerKey, owners_in
from moorline_model.network.segments import ANY_SEGMENT
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.change_log import ChangeLog
from moorline_scheduling.events import ClusterEvent


class AllocationCache:
    def __init__(self, changes: ChangeLog, address_cache: AddressCache) -> None:
        self.by_owner: dict[OwnerKey, AddressAllocation] = {}
        self.whereabouts_holds: Counter[tuple[str, int, str]] = Counter()
        """How often an address is counted because whereabouts has it down for a pod: by network, address and podref."""
        self._changes = changes
        self._address_cache = address_cache
        self._attached: dict[OwnerKey, Counter[Key]] = {}

    def set(self, key: OwnerKey, new: AddressAllocation | None) -> None:
        old = self.by_owner.pop(key, None)
        self._changes.on_undo(self.set, key, old)
        if new:
            self.by_owner[key] = new
            self._address_cache.hold_all(new.namespace, new.interfaces, +1)
        if old:
            self._address_cache.hold_all(old.namespace, old.interfaces, -1)
            self._changes.emit(ClusterEvent.ADDRESSES_CHANGED)

    def count_lease(self, claim: ResourceClaim, sign: int) -> None:
        """Counts a claim as attached to the owners that its lease names, or with a negative sign as detached."""
        for key in owners_in(claim):
            claims = self._attached.pop(key, Counter())
            claims[claim.key] += sign
            if claims := +claims:
                self._attached[key] = claims

    def attached(self, key: OwnerKey) -> list[Key]:
        """Returns the claims whose leases name the owner, reserved ones too."""
        return list(self._attached.get(key, ()))

    def idle(self) -> Iterator[AddressAllocation]:
        """Yields the allocations that no pod has."""
        return (allocation for key, allocation in self.by_owner.items() if key not in self._attached)

    def lift(self, keys: Iterable[OwnerKey], podref: str) -> None:
        """Frees these owners' allocations for their next pod. It is for a simulation.

        whereabouts may still have an address down for a pod of that name, and would hand it to this one.
        """
        for key in keys:
            if allocation := self.by_owner.get(key):
                self.set(key, None)
                for network, address in allocation.addresses:
                    for _ in range(self.whereabouts_holds[network, address, podref]):
                        self._address_cache.hold(network, address, ANY_SEGMENT, -1)
                        self._changes.on_undo(self._address_cache.hold, network, address, ANY_SEGMENT, +1)
