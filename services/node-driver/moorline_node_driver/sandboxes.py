"""Makes and removes a pod's interfaces in its sandbox. The caller holds the pod's lock.

The record of a sandbox is written before each plugin runs, so whatever a crash interrupts can be undone.
"""

import contextlib
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_model.codec import Json
from moorline_model.network.cni import DEFAULT_ROUTE
from moorline_node_driver.backend import NodeBackend
from moorline_node_driver.checkpoint import AttachedSandbox, NodeCheckpoint, PreparedClaim
from moorline_node_driver.cni import runtime
from moorline_node_driver.cni.config import chain_for, interface_in
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.reporter import AgentReporter


class Sandboxes:
    def __init__(self, backend: NodeBackend, checkpoint: NodeCheckpoint, reporter: AgentReporter) -> None:
        self._backend = backend
        self._checkpoint = checkpoint
        self._reporter = reporter
        for sandbox, attached in checkpoint.sandboxes.items():  # the agent may not have heard before the driver stopped
            if checkpoint.is_confirmed(sandbox):
                self._report(attached)

    def of_pod(self, pod_uid: str) -> list[AttachedSandbox]:
        return [attached for attached in self._checkpoint.sandboxes.values() if attached.sandbox.pod_uid == pod_uid]

    def macs_in(self, sandbox: str) -> set[str]:
        """Returns the MACs of the interfaces that the driver has made in the sandbox."""
        chains = self._checkpoint.sandboxes[sandbox].chains
        return {interface_in(chain.result, chain.interface).hardware_address for chain in chains if chain.result}

    async def add(self, sandbox: Sandbox, records: list[PreparedClaim], by_multus: Sequence[m.Interface]) -> None:
        """Gives the sandbox all the interfaces of these claims, or none. Raises CniError or OSError."""
        chains = [
            chain_for(record.configs[link.interface], link, sandbox.pod_uid)
            for record in records
            for link in record.lease.attachments
        ]
        # Undoing a failed ADD deletes the link of that name, so it must not be someone else's.
        if taken := self._backend.links_in(sandbox).intersection(chain.interface for chain in chains):
            raise CniError(f"the pod already has an interface {min(taken)}, which Moorline did not make")
        configs = {name: config for record in records for name, config in record.configs.items()}
        gateways = {name: config[DEFAULT_ROUTE] or () for name, config in configs.items() if DEFAULT_ROUTE in config}
        primary = None
        try:
            for number, chain in enumerate(chains):
                self._checkpoint.note_sandbox(AttachedSandbox(sandbox, tuple(chains[: number + 1])))
                chains[number] = replace(chain, result=await runtime.add(self._backend.execute, sandbox, chain))
            if gateways:
                await self._backend.replace_default_routes(sandbox, gateways)
            if any(record.is_for_definitions for record in records):
                primary = await self._backend.primary_in(sandbox)
        except (CniError, OSError):
            with contextlib.suppress(CniError):
                await self.remove(sandbox.id)
            raise
        self._checkpoint.note_sandbox(AttachedSandbox(sandbox, tuple(chains), tuple(by_multus), primary))

    async def reject(self, sandbox: Sandbox, interfaces: Collection[str], reason: str) -> None:
        """Bars the sandbox for good, and silences what Multus has made in it. The hook has it stopped."""
        self._checkpoint.note_sandbox(AttachedSandbox(sandbox, (), rejection=reason))
        with contextlib.suppress(OSError):
            await self._backend.take_down(sandbox, interfaces)

    async def confirm(self, sandbox: str) -> None:
        """Lets the sandbox's containers start. If its interfaces are not usable, removes them and raises CniError."""
        attached = self._checkpoint.sandboxes[sandbox]
        try:
            await self._backend.bring_into_service(
                attached, lambda: self._checkpoint.sandboxes.get(sandbox) is attached
            )
        except (CniError, OSError):
            await self.remove(sandbox)
            raise
        self._checkpoint.confirm(sandbox)
        self._report(attached)

    async def take_over(self, pod_uid: str) -> None:
        """Puts into service the pod's interfaces that were on standby. Raises OSError."""
        for attached in self.of_pod(pod_uid):
            if any(chain.standby for chain in attached.chains):
                await self._backend.take_over(attached)
                chains = tuple(replace(chain, standby=False) for chain in attached.chains)
                self._checkpoint.note_sandbox(replace(attached, chains=chains))

    async def remove_all(self, pod_uid: str) -> None:
        for attached in self.of_pod(pod_uid):
            await self.remove(attached.sandbox.id)

    async def remove(self, sandbox: str) -> None:
        """Removes one sandbox's interfaces, if it has any. Raises CniError."""
        self._checkpoint.withdraw_confirmation(sandbox)
        if attached := self._checkpoint.sandboxes.get(sandbox):
            for chain in reversed(attached.chains):
                try:
                    await runtime.delete(self._backend.execute, attached.sandbox, chain)
                except CniError:
                    if chain.result is not None:  # a config that fails ADD often fails DEL too, and would for ever
                        raise
            self._checkpoint.forget_sandbox(sandbox)

    def _report(self, attached: AttachedSandbox) -> None:
        made = {
            chain.interface: interface_in(chain.result, chain.interface) for chain in attached.chains if chain.result
        }
        by_multus = {interface.name: interface for interface in attached.by_multus}
        for record in self._checkpoint.of_pod(attached.sandbox.pod_uid):
            if by_multus.keys() >= record.configs.keys():
                notice = m.Attached(record.subject, tuple(by_multus[name] for name in record.configs), by_multus=True)
            elif made.keys() >= record.configs.keys():
                interfaces = tuple(_with_default_route(made[name], config) for name, config in record.configs.items())
                primary = attached.primary if record.is_for_definitions else None
                notice = m.Attached(record.subject, interfaces, primary=primary)
            else:
                continue
            self._reporter.attached(self._backend.name, notice)


def _with_default_route(interface: m.Interface, config: Json) -> m.Interface:
    return replace(interface, gateways=tuple(config.get(DEFAULT_ROUTE) or interface.gateways))
