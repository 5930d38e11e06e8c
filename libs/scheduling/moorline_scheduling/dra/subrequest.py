"""A sub-request: one alternative for one request of a claim, in the form that the allocator works on."""

from typing import NamedTuple

from moorline_model.k8s.claims import (
    Constraint,
    DeviceClass,
    Exactly,
)
from moorline_model.network import cni
from moorline_model.network.devices import BANDWIDTH
from moorline_model.node_support import Requirements
from moorline_scheduling.network.needs import (
    AddressNeed,
)


class ClaimOrigin(NamedTuple):
    """The claim that a sub-request belongs to. The fields are those of `ResolvedClaim`."""

    entry: str
    label: str


class SubRequest(NamedTuple):
    """One alternative for a request: the request itself, or one of its `firstAvailable` entries."""

    claim: ClaimOrigin
    name: str
    spec: Exactly
    device_class: DeviceClass
    selectors: tuple[str, ...]
    constraints: tuple[tuple[int, Constraint], ...]
    interface: cni.Interface | None
    needs: tuple[AddressNeed, ...]
    key: bytes
    """Equal for sub-requests that match the same devices."""
    barred_vlans: frozenset[int] = frozenset()
    requirements: Requirements | None = None
    """What the interface needs of its node."""

    @property
    def bandwidth(self) -> int:
        quantity = self.spec.capacity.requests.get(BANDWIDTH)
        return quantity.units if quantity else 0

    @property
    def label(self) -> str:
        return f"{self.claim.label}, request {self.name!r}" if self.claim.label else f"request {self.name!r}"


def fewest_devices(requests: list[tuple[SubRequest, ...]]) -> int:
    return sum(min(subrequest.spec.count for subrequest in alternatives) for alternatives in requests)
