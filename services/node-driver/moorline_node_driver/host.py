"""The real node that the driver runs on: its links, its CNI plugins and its networks."""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import run_until_first
from moorline_model.codec import Json
from moorline_model.k8s.kubevirt import bridged_links
from moorline_model.network.cni import PARENT_KEYS
from moorline_model.network.leases import Attachment
from moorline_model.node_support import obstacle_to
from moorline_model.reasons.text import summary
from moorline_node_driver import netns, pod_network, standby, subinterfaces
from moorline_node_driver.checkpoint import AttachedSandbox, PreparedClaim
from moorline_node_driver.cni.binaries import Binaries
from moorline_node_driver.cni.config import interface_in, parent_link
from moorline_node_driver.cni.runtime import CniError, Command, LinkSetup, Sandbox
from moorline_node_driver.config import DriverConfig
from moorline_node_driver.discovery import netlink
from moorline_node_driver.discovery.links import following
from moorline_node_driver.discovery.nics import HostLink, uplinks_of
from moorline_node_driver.discovery.offer import Offer, offer
from moorline_node_driver.discovery.runtime_network import runtime_network
from moorline_node_driver.hook.installer import HookInstaller, hook_binary
from moorline_node_driver.neighbours.announcer import Announcer
from moorline_node_driver.neighbours.frames import Address
from moorline_node_driver.neighbours.packets import Port
from moorline_node_driver.neighbours.prober import Prober, Uplinks


class Host:
    """The NodeBackend of a real node."""

    def __init__(self, config: DriverConfig, clock: Clock) -> None:
        """Installs the hook. Raises OSError without root on the node."""
        self.name = config.node
        self._config = config
        self._clock = clock
        self._lacked_by_kernel = netlink.lacked_by_kernel()
        self._prober = Prober(config.probe_seconds, clock)
        self._announcer = Announcer(clock)
        self._hook = HookInstaller(config.paths.state_dir, config.paths.cdi_dir)
        self._hook_binary = hook_binary(config.hook)
        self._hook.install(self._hook_binary)
        self._guarded: Collection[str] = ()
        self._links: list[HostLink] | None = None
        self._nri_fault: str | None = None
        self._subinterfaces: set[str] | None = None
        """Those that Moorline may have on the host. None until it has looked."""
        self._listeners: list[Callable[[], None]] = []
        self._known = asyncio.Event()

    async def run(self) -> None:
        try:
            await run_until_first(self._discover(), self._announcer.run())
        finally:
            self._prober.close()

    def on_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    async def known(self) -> None:
        """Waits until the links have been listed, and the container runtime has been tried."""
        await self._known.wait()

    def note_nri_fault(self, fault: str) -> None:
        self._nri_fault = fault
        self._changed()

    def runtime_fault(self) -> str:
        """Returns why no pod could safely be given interfaces, or nothing. It puts the hook back if that has gone."""
        return self._hook.ensure(self._hook_binary, self._guarded) or self._nri_fault or ""

    def offer(self) -> Offer:
        return offer(self._config, self._links or [], self._lacked_by_kernel)

    def refusal(self, record: PreparedClaim) -> str | None:
        if fault := self.runtime_fault():
            return fault
        nics, support = self.offer()
        for attachment in record.lease.attachments:
            if obstacle := obstacle_to(attachment, record.interface(attachment.interface), nics, support):
                return f"{attachment.interface}: {summary([replace(obstacle, nodes=0)])}"
        return None

    def has_multus(self) -> bool:
        return runtime_network(self._config.paths.cni_conf_dir).is_multus

    def guard(self, claim_uids: Collection[str]) -> None:
        self._guarded = claim_uids
        self._hook.ensure(self._hook_binary, claim_uids)  # without its device, a container is not created

    async def make_parents(self, record: PreparedClaim) -> None:
        for attachment in record.lease.attachments:
            await self._make_parent(attachment)

    async def remove_parents(self, kept: Iterable[PreparedClaim]) -> None:
        names = {parent_link(link) for record in kept for link in record.lease.attachments if link.subinterface}
        if self._subinterfaces is None or self._subinterfaces - names:
            await asyncio.to_thread(subinterfaces.remove_all_but, names)
            self._subinterfaces = names

    async def probe(self, probe: m.Probe, mac: str | None, through: Sandbox | None = None) -> list[m.AddressConflict]:
        attachment = probe.attachment
        addresses = _addresses(leased.address for leased in attachment.addresses)
        if through:
            name = attachment.interface
            link, port = bridged_links(name) if self._is_bridged(through, name) else (name, name)
            found = await self._prober.on(Port(port, through.netns), addresses, Uplinks((link,), through.netns))
        else:
            if not self._subinterfaces or parent_link(attachment) not in self._subinterfaces:
                await self._make_parent(attachment)
            found = self._own(probe, addresses) or await self._probe_before_attach(probe, addresses, mac)
        return [m.AddressConflict(attachment.interface, str(address), other) for address, other in found.items()]

    def links_in(self, sandbox: Sandbox) -> set[str]:
        with netns.entered(sandbox.netns):
            return {name for _, name in socket.if_nameindex()}

    async def interfaces_in(self, sandbox: Sandbox, record: PreparedClaim) -> dict[str, m.Interface]:
        return await asyncio.to_thread(pod_network.interfaces_in, sandbox.netns)

    async def primary_in(self, sandbox: Sandbox) -> m.Interface | None:
        primary = (await asyncio.to_thread(pod_network.interfaces_in, sandbox.netns)).get("eth0")
        return primary and replace(primary, network=runtime_network(self._config.paths.cni_conf_dir).name)

    async def replace_default_routes(self, sandbox: Sandbox, gateways: Mapping[str, Sequence[str]]) -> None:
        await asyncio.to_thread(pod_network.replace_default_routes, sandbox.netns, gateways)

    async def take_down(self, sandbox: Sandbox, interfaces: Collection[str]) -> None:
        await asyncio.to_thread(pod_network.take_down, sandbox.netns, interfaces)

    async def execute(
        self, command: Command, sandbox: Sandbox, interface: str, config: Json, setup: LinkSetup | None = None
    ) -> Json:
        with standby.without_ipv6(sandbox.netns) if setup and setup.is_silent else contextlib.nullcontext():
            result = await Binaries(self._config.paths.cni_bin_dir)(command, sandbox, interface, config)
        if setup and setup.is_silent:
            await asyncio.to_thread(standby.address_silently, sandbox.netns, interface, setup)
        elif setup:
            await asyncio.to_thread(pod_network.set_mac, sandbox.netns, interface, setup.mac)
        if command == "DEL" and config["type"] == "host-device":
            await asyncio.to_thread(netlink.take_back, config["device"])
        elif command == "DEL" and config["type"] in PARENT_KEYS and self._is_bridged(sandbox, interface):
            # The plugin has met only the dummy, and the real link would last as long as the namespace.
            await asyncio.to_thread(pod_network.remove_link, sandbox.netns, bridged_links(interface)[0])
        return result

    async def take_over(self, attached: AttachedSandbox) -> None:
        sandbox = attached.sandbox
        links = self.links_in(sandbox)
        for chain in attached.chains:
            if chain.standby and chain.interface in links and not self._is_bridged(sandbox, chain.interface):
                if chain.setup and chain.setup.is_silent:
                    await asyncio.to_thread(standby.wake, sandbox.netns, chain.interface, chain.setup)
                addresses = _addresses(interface_in(chain.result or {}, chain.interface).addresses)
                self._announcer.announce(Port(chain.interface, sandbox.netns), addresses, lambda: True)

    def _is_bridged(self, sandbox: Sandbox, interface: str) -> bool:
        """Returns whether KubeVirt's bridge binding has taken the interface over for its guest."""
        with contextlib.suppress(OSError):
            return bool(sandbox.netns) and bridged_links(interface)[0] in self.links_in(sandbox)
        return False

    async def bring_into_service(self, attached: AttachedSandbox, is_attached: Callable[[], bool]) -> None:
        ports = {}
        for chain in (chain for chain in attached.chains if not chain.standby):
            port = Port(chain.interface, attached.sandbox.netns)
            ports[port] = _addresses(interface_in(chain.result or {}, chain.interface).addresses)
            # The addresses of another IPAM are known only now.
            first = chain.plugins[0]
            if ports[port] and first["ipam"]["type"] != "static":
                is_bridge = first["type"] == "bridge"
                uplinks = self._bridge_uplinks(first["bridge"]) if is_bridge else Uplinks((port.name,), port.netns)
                for address, mac in (await self._prober.on(port, ports[port], uplinks)).items():
                    raise CniError(str(m.AddressConflict(port.name, str(address), mac)))
            await self._announcer.until_verified(port, ports[port])
        for port, addresses in ports.items():
            self._announcer.announce(port, addresses, is_attached)

    async def _probe_before_attach(
        self, probe: m.Probe, addresses: list[Address], mac: str | None
    ) -> dict[Address, str]:
        """Probes for the interface's addresses, and then for those of its bridge's gateways that the node lacks."""
        link = probe.attachment
        uplinks = self._bridge_uplinks(link.parent) if link.plugin == "bridge" else Uplinks((parent_link(link),))
        found = await self._prober.before_attach(probe, addresses, mac, uplinks)
        if found or not probe.gateways:
            return found
        own = _addresses(address for one in self._links or () for address in one.addresses)
        if lacking := [gateway for gateway in _addresses(probe.gateways) if gateway not in own]:
            found = await self._prober.before_attach(probe, lacking, mac, uplinks)
        own_macs = {one.mac for one in self._links or ()}  # another pod may have just given the bridge its gateway
        return {gateway: other for gateway, other in found.items() if other not in own_macs}

    def _bridge_uplinks(self, name: str) -> Uplinks:
        links = self._links or []
        for bridge in links:
            if bridge.name == name and (uplinks := uplinks_of(bridge, links)):
                return Uplinks(tuple(port.name for port in uplinks) if bridge.up else (name,))
        return Uplinks(())

    async def _make_parent(self, attachment: Attachment) -> None:
        if attachment.subinterface:
            if self._subinterfaces is not None:
                self._subinterfaces.add(parent_link(attachment))
            await asyncio.to_thread(subinterfaces.ensure, parent_link(attachment), *attachment.subinterface)

    def _own(self, probe: m.Probe, addresses: list[Address]) -> dict[Address, str]:
        """Returns the addresses that the host has on the parent itself, where no probe would reach it."""
        if probe.attachment.vlan or probe.tag or not self._config.probe_seconds:
            return {}
        parents = (link for link in self._links or () if link.name == probe.attachment.parent)
        return {address: link.mac for link in parents for address in _addresses(link.addresses) if address in addresses}

    async def _discover(self) -> None:
        async for links in following(self._clock):
            self._links = links
            self._changed()

    def _changed(self) -> None:
        if self._links is not None and self._nri_fault is not None:
            self._known.set()
        for listener in self._listeners:
            listener()


def _addresses(texts: Iterable[str]) -> list[Address]:
    return [ipaddress.ip_interface(text).ip for text in texts]
