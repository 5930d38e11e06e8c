"""Checks what Multus has made for a pod's definitions against its lease. The driver then makes nothing for them."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.errors import RemoteError
from moorline_model.k8s.pods import Pod
from moorline_model.network.addresses import is_ipv6_link_local, parse_address
from moorline_model.network.cni import PARENT_KEYS, Interface
from moorline_model.network.holdings import StatusEntry, status_entries
from moorline_model.network.leases import Attachment
from moorline_node_driver.backend import NodeBackend
from moorline_node_driver.checkpoint import NodeCheckpoint, PreparedClaim
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.reporter import AgentReporter


class WrongSandbox(CniError):
    """Multus has left the sandbox with what the pod may not keep. Only a new sandbox can mend that."""


class MultusChecker:
    def __init__(
        self,
        backend: NodeBackend,
        checkpoint: NodeCheckpoint,
        reporter: AgentReporter,
        reread: Callable[[PreparedClaim], Awaitable[Pod]],
    ) -> None:
        """`reread` replaces a claim's record with what the cluster has now, and returns the claim's pod."""
        self._backend = backend
        self._checkpoint = checkpoint
        self._reporter = reporter
        self._reread = reread

    def is_expected(self, record: PreparedClaim) -> bool:
        """Returns whether Multus is to make the claim's interfaces, as far as can be told before the sandbox exists."""
        was_there = any(attachment.by_multus for attachment in record.lease.attachments)
        return record.is_for_definitions and (was_there or self._backend.has_multus())

    async def check(self, record: PreparedClaim, sandbox: Sandbox) -> list[m.Interface] | None:
        """Returns the claim's interfaces as Multus has made them, or None if it has not been called for the sandbox.

        Raises CniError or NotPrepared. Multus may have come or gone since the pod was placed, so the sandbox decides.
        """
        if not record.is_for_definitions:
            return None
        present = await self._backend.interfaces_in(sandbox, record)
        if not self._backend.has_multus() and present.keys().isdisjoint(record.configs):
            return None
        pod = await self._reread(record)
        record = self._checkpoint.prepared[record.claim_uid]
        entries = _entries_by_interface(record, pod)
        made = []
        unexpected = []
        for attachment in record.lease.attachments:
            interface = record.interface(attachment.interface)
            made.append(found := _found(attachment, interface, present, entries.get(attachment.interface)))
            if _is_leased(attachment, interface) and _differ(found, attachment):
                unexpected.append(found)
        if unexpected or not all(attachment.by_multus for attachment in record.lease.attachments):
            await self._have_adopted(record, unexpected)
        return made

    async def _have_adopted(self, record: PreparedClaim, unexpected: list[m.Interface]) -> None:
        given = ", ".join(address for interface in unexpected for address in interface.addresses) or "no address"
        try:
            answer = await self._reporter.found(self._backend.name, m.FoundAddresses(record.subject, tuple(unexpected)))
        except RemoteError as error:
            if unexpected:
                raise CniError(f"Multus gave the pod {given}, and the agent has yet to approve that: {error}") from None
            return
        await self._reread(record)
        if answer.refusal:
            raise WrongSandbox(f"Multus gave the pod {given}, but {answer.refusal}, so its sandbox is made again")


def _entries_by_interface(record: PreparedClaim, pod: Pod) -> dict[str, StatusEntry]:
    """Finds each interface in `network-status`, under its name in the lease.

    Multus numbers the interfaces differently if it has `defaultNetworks`, which come before the annotation's.
    """
    unmatched = status_entries(pod)
    entries = {}
    for name in reversed([attachment.interface for attachment in record.lease.attachments]):
        definition = record.interface(name).definition
        own = [
            entry for entry in unmatched if definition and "/".join(entry.definition(pod.namespace)) == definition.name
        ]
        if own:
            entries[name] = own[-1]
            unmatched.remove(own[-1])
    return entries


def _found(
    attachment: Attachment, interface: Interface, present: dict[str, m.Interface], entry: StatusEntry | None
) -> m.Interface:
    """Returns the interface under its name in the lease. One that is no link, as for DPDK, is only in the status."""
    if link := present.get(entry.interface if entry and entry.interface else attachment.interface):
        return replace(link, name=attachment.interface)
    if interface.plugin in PARENT_KEYS and (interface.needs_nic or interface.plugin == "bridge"):
        raise WrongSandbox(f"Multus has not made the pod's {attachment.interface}, so its sandbox is made again")
    blocks = interface.ipam.blocks if interface.ipam else []
    addresses = []
    for text, address in zip(entry.ips or (), entry.addresses, strict=False) if entry else ():
        prefix = next((block.prefix for block in blocks if block.covers(address)), 128 if ":" in text else 32)
        addresses.append(f"{text.partition('/')[0]}/{prefix}")
    return m.Interface(attachment.interface, entry.mac if entry else "", tuple(addresses))


def _is_leased(attachment: Attachment, interface: Interface) -> bool:
    runs_own_ipam = attachment.by_multus and interface.definition and interface.definition.replaces_ipam
    return interface.ipam is not None and not runs_own_ipam


def _differ(found: m.Interface, attachment: Attachment) -> bool:
    """Link-local addresses are left out, since the kernel adds one of its own."""
    given = (parse_address(address.partition("/")[0]) for address in found.addresses)
    return not all(map(is_ipv6_link_local, {one.number for one in attachment.addresses}.symmetric_difference(given)))
