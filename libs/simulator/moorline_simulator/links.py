"""Stands in for the CNI plugins, with the kernel's rules: a parent must exist, and carries each VLAN id once."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from moorline_common import messages as m
from moorline_model.codec import Json
from moorline_model.network.cni import PARENT_KEYS, fixed_mac
from moorline_model.network.segments import made_up_mac, subinterface_of
from moorline_node_driver.checkpoint import AttachedSandbox, PreparedClaim
from moorline_node_driver.cni.runtime import CniError, Command, LinkSetup, Sandbox


class SimulatedLinks:
    """The NodeBackend of a simulated node. It allows every config, and its networks have no other hosts."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nics: list[str] = []
        self._made: dict[tuple[str, str], tuple[str, int | None]] = {}

    def refusal(self, record: PreparedClaim) -> str | None:
        return None

    def has_multus(self) -> bool:
        return False

    async def interfaces_in(self, sandbox: Sandbox, record: PreparedClaim) -> dict[str, m.Interface]:
        """Returns what Multus would have made, if the node's slice says that it has Multus."""
        return {
            link.interface: m.Interface(link.interface, "", tuple(leased.address for leased in link.addresses))
            for link in record.lease.attachments
            if link.by_multus
        }

    async def primary_in(self, sandbox: Sandbox) -> m.Interface | None:
        return None

    async def replace_default_routes(self, sandbox: Sandbox, gateways: Mapping[str, Sequence[str]]) -> None:
        pass

    async def take_down(self, sandbox: Sandbox, interfaces: Collection[str]) -> None:
        pass

    def guard(self, claim_uids: Collection[str]) -> None:
        pass

    async def make_parents(self, record: PreparedClaim) -> None:
        pass

    async def remove_parents(self, kept: Iterable[PreparedClaim]) -> None:
        pass

    async def probe(self, probe: m.Probe, mac: str | None, through: Sandbox | None = None) -> list[m.AddressConflict]:
        return []

    def links_in(self, sandbox: Sandbox) -> set[str]:
        return {interface for owner, interface in self._made if owner == sandbox.id}

    async def bring_into_service(self, attached: AttachedSandbox, is_attached: Callable[[], bool]) -> None:
        pass

    async def take_over(self, attached: AttachedSandbox) -> None:
        pass

    async def execute(
        self, command: Command, sandbox: Sandbox, interface: str, config: Json, setup: LinkSetup | None = None
    ) -> Json:
        key, kind = (sandbox.id, interface), config["type"]
        if command == "DEL":
            self._made.pop(key, None)
        if command != "ADD" or kind not in PARENT_KEYS:
            return dict(config.get("prevResult", {}))
        link = config[PARENT_KEYS[kind]], config["vlanId"] if kind == "vlan" else None
        if kind != "bridge" and link[0] not in self.nics and not subinterface_of(link[0]):
            raise CniError(f"no link named {link[0]}")
        if key in self._made or (link[1] and link in self._made.values()):
            raise CniError(f"cannot create {interface}: file exists")
        self._made[key] = link
        made = {"name": interface, "mac": fixed_mac(config) or made_up_mac(key), "sandbox": sandbox.id}
        return {"interfaces": [made], "ips": (config.get("ipam") or {}).get("addresses", [])}
