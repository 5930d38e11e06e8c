"""A sub-request: one alternative for one request of a claim, in the form that the allocator works on."""

from typing import NamedTuple

from moorline_model.codec import encode
from moorline_model.k8s.claims import (
    Constraint,
    DeviceClass,
    Exactly,
)
from moorline_model.network import cni
from moorline_model.network.allocations import HeldInterface
from moorline_model.network.devices import BANDWIDTH
from moorline_model.network.routers import bridge_address
from moorline_model.node_support import Requirements, requirements_of
from moorline_scheduling.network.needs import (
    AddressNeed,
)
from moorline_scheduling.network.vlans import Barred, Tenant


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
    barred_vlans: Barred = {}
    tenant: Tenant = Tenant("", ())
    requirements: Requirements | None = None
    """What the interface needs of its node."""
    kept: HeldInterface | None = None
    """What the interface inherits from its owner's last pod."""
    preferred_vlan: int = 0
    """The id that was picked for that pod, which is tried before any other."""

    def with_needs(self, needs: tuple[AddressNeed, ...]) -> "SubRequest":
        """Returns a copy with these needs. They decide which gateway a routing bridge has to take."""
        if not (self.interface and self.interface.bridge_routes) or self.interface.needs_multus:
            return self._replace(needs=needs)
        sources = [source for need in needs for source in need.sources if source.window]
        gateways = [bridge_address(source.window.first_block[0], source.prefix, source.gateway) for source in sources]
        requirements = requirements_of(self.interface, gateways)
        return self._replace(needs=needs, requirements=requirements, key=self.key + encode(requirements.gateways))

    @property
    def kept_addresses(self) -> set[int]:
        """Returns the addresses that the interface inherits."""
        return {need.sources[0].window.first_block[0] for need in self.needs if need.is_kept}

    @property
    def bandwidth(self) -> int:
        quantity = self.spec.capacity.requests.get(BANDWIDTH)
        return quantity.units if quantity else 0

    @property
    def label(self) -> str:
        return f"{self.claim.label}, request {self.name!r}" if self.claim.label else f"request {self.name!r}"


def fewest_devices(requests: list[tuple[SubRequest, ...]]) -> int:
    return sum(min(subrequest.spec.count for subrequest in alternatives) for alternatives in requests)
