"""Collects which pods have taken or given back addresses, for ipam's log. No decision depends on it."""

from collections import deque

from moorline_common import messages as m
from moorline_kube.informer import Informer
from moorline_model import kinds
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.network.leases import lease_of, leased_addresses

_MOST_CHANGES = 4096
"""While ipam does not answer, the oldest are dropped."""
_MOST_ADDRESSES = 8


class LeaseChanges:
    def __init__(self, informer: Informer) -> None:
        self._unreported: deque[m.LeaseChange] = deque(maxlen=_MOST_CHANGES)
        informer.listen(kinds.CLAIM, self._on_claim, existing=False)  # an earlier term has reported those

    def take(self) -> tuple[m.LeaseChange, ...]:
        changes = tuple(self._unreported)
        self._unreported.clear()
        return changes

    def put_back(self, changes: tuple[m.LeaseChange, ...]) -> None:
        self._unreported = deque((*changes, *self._unreported), maxlen=_MOST_CHANGES)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        before = old if old and old.status.allocation else None
        after = new if new and new.status.allocation else None
        if before and after and (lease := lease_of(before)) and lease.holds_the_same_as(lease_of(after)):
            return
        if before:
            self._note(before, released=True)
        if after:
            self._note(after, released=False)

    def _note(self, claim: ResourceClaim, *, released: bool) -> None:
        if (lease := lease_of(claim)) and (addresses := leased_addresses([claim])):
            pod = claim.namespace, lease.pod
            self._unreported.append(m.LeaseChange(pod, tuple(addresses[:_MOST_ADDRESSES]), released=released))
