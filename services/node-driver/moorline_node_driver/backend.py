"""What the driver needs from its node. A real node and a simulated one differ only in this."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol

from moorline_common import messages as m
from moorline_model.codec import Json
from moorline_node_driver.checkpoint import AttachedSandbox, PreparedClaim
from moorline_node_driver.cni.runtime import Command, LinkSetup, Sandbox


class NodeBackend(Protocol):
    """Its methods raise CniError or OSError."""

    name: str

    def refusal(self, record: PreparedClaim) -> str | None:
        """Returns why this node cannot give the claim its interfaces, or None if it can."""

    def has_multus(self) -> bool:
        """Returns whether Multus is the container runtime's CNI."""

    def guard(self, claim_uids: Collection[str]) -> None:
        """Has the container runtime run the hook for the containers that list these claims."""

    async def make_parents(self, record: PreparedClaim) -> None:
        """Makes the sub-interfaces that the claim needs, if they are missing."""

    async def remove_parents(self, kept: Iterable[PreparedClaim]) -> None:
        """Removes the sub-interfaces that none of these claims needs."""

    async def probe(self, probe: m.Probe, mac: str | None, through: Sandbox | None = None) -> list[m.AddressConflict]:
        """Returns the addresses that other hosts have. With `through`, it asks from that sandbox's own interface."""

    def links_in(self, sandbox: Sandbox) -> set[str]:
        """Returns the names of the links that the sandbox has."""

    async def interfaces_in(self, sandbox: Sandbox, record: PreparedClaim) -> dict[str, m.Interface]:
        """Returns the links of the sandbox of the claim's pod, with their addresses."""

    async def primary_in(self, sandbox: Sandbox) -> m.Interface | None:
        """Returns the interface that the runtime's own CNI has made."""

    async def replace_default_routes(self, sandbox: Sandbox, gateways: Mapping[str, Sequence[str]]) -> None:
        """Leaves the sandbox with no default route but through these gateways, which are given by interface."""

    async def take_down(self, sandbox: Sandbox, interfaces: Collection[str]) -> None:
        """Sets those of the interfaces down that the sandbox has."""

    async def execute(
        self, command: Command, sandbox: Sandbox, interface: str, config: Json, setup: LinkSetup | None = None
    ) -> Json:
        """Runs one CNI plugin, then does the setup to its link, and returns the plugin's result."""

    async def take_over(self, attached: AttachedSandbox) -> None:
        """Has the interfaces that were on standby answer for their addresses, unless a guest does that."""

    async def bring_into_service(self, attached: AttachedSandbox, is_attached: Callable[[], bool]) -> None:
        """Checks that the new interfaces are there and their addresses usable, and announces those."""
