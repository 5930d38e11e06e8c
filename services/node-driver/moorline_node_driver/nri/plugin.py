"""The NRI plugin. It attaches a pod's interfaces when its sandbox starts, and removes them when that stops.

A runtime waits for one plugin call at a time, for all pods, and drops a plugin that takes 2 s. So a call waits only
briefly for the work that it starts. The hook holds back the pod's containers until that work is done.
"""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_model import names
from moorline_model.k8s.meta import comma_list
from moorline_node_driver.cni.runtime import CniError
from moorline_node_driver.driver import Driver, PodSandbox
from moorline_node_driver.hook.server import HookCall, StopSandbox
from moorline_node_driver.multus import WrongSandbox
from moorline_node_driver.nri import ttrpc
from moorline_node_driver.protos import nri_pb2 as nri

_NAME, _INDEX = "moorline", "50"
_RUN, _STOP, _REMOVE = 1, 2, 3
_EVENTS = {"RunPodSandbox": _RUN, "StopPodSandbox": _STOP, "RemovePodSandbox": _REMOVE}
_BRIEF_SECONDS = 0.3
_LONGEST_SECONDS = 1.5
"""For a pod without the hook, whose containers start as soon as the call has been answered."""
_RECONNECT_SECONDS = 0.5
_SANDBOX_SECONDS = 10
log = logging.getLogger(__name__)


class NriPlugin:
    def __init__(self, socket: Path, driver: Driver, on_fault: Callable[[str], None], clock: Clock) -> None:
        """`on_fault` is told after each try to connect why that failed, or nothing if it did not."""
        self._socket = socket
        self._driver = driver
        self._on_fault = on_fault
        self._clock = clock
        self._sandboxes: dict[str, PodSandbox] = {}
        self._listed: dict[str, PodSandbox] = {}
        """The runtime's list, as far as it has come."""
        self._is_synchronized = False

    async def run(self) -> None:
        """Stays connected. A runtime that restarts, or drops the plugin, lists its sandboxes again."""
        async with task_scope() as self._tasks:
            while True:
                self._is_synchronized = False
                try:
                    await self._serve()
                except OSError as error:
                    if self._is_synchronized:
                        log.warning("%s; connecting again", error)
                        continue
                    self._on_fault(f"the container runtime offers no NRI at {self._socket}: {error.strerror or error}")
                await self._clock.sleep(_RECONNECT_SECONDS)

    async def confirm(self, call: HookCall) -> None:
        """Finishes a sandbox's interfaces for the hook. Raises CniError.

        The hook's own word is enough. While it waits, containerd cannot describe its sandbox to a driver that connects.
        """
        deadline = self._clock.monotonic() + _SANDBOX_SECONDS
        while (sandbox := self._sandboxes.get(call.sandbox_id) or self._described_by(call)) is None:
            if self._clock.monotonic() > deadline:
                raise CniError("the container runtime has not told the node driver of the pod's sandbox, through NRI")
            await self._clock.sleep(0.05)
        try:
            await self._driver.confirm(sandbox)
        except WrongSandbox as error:
            raise StopSandbox(sandbox.pid, str(error)) if sandbox.pid else error from None

    def _described_by(self, call: HookCall) -> PodSandbox | None:
        record = self._driver.checkpoint.prepared.get(call.claim_uid)
        if not (record and call.netns):
            return None
        pod = record.claim[0], record.lease.pod
        return PodSandbox.of(call.sandbox_id, call.netns, pod, record.lease.pod_uid, record.pod_interfaces)

    async def _serve(self) -> None:
        reader, writer = await asyncio.open_unix_connection(self._socket)
        with contextlib.closing(writer):
            connection = ttrpc.Connection(reader, writer)
            connection.register(_NAME, _INDEX)
            self._listed = {}
            async for call in connection.calls():
                if call.method == "Configure":
                    connection.answer(call, _configure(nri.ConfigureRequest.FromString(call.payload)))
                elif call.method == "Synchronize":
                    connection.answer(call, self._synchronize(nri.SynchronizeRequest.FromString(call.payload)))
                elif call.method == "StateChange":
                    change = nri.StateChange.FromString(call.payload)
                    await self._answer_event(connection, call, change.event, change.sandbox)
                elif call.method in _EVENTS:
                    sandbox = nri.SandboxRequest.FromString(call.payload).sandbox
                    await self._answer_event(connection, call, _EVENTS[call.method], sandbox)
                else:
                    connection.answer(call, code=0 if call.method == "Shutdown" else ttrpc.UNIMPLEMENTED)

    def _synchronize(self, request: nri.SynchronizeRequest) -> bytes:
        for sandbox in map(_pod_sandbox, request.sandboxes):
            if os.path.exists(sandbox.cni.netns):  # the list has stopped sandboxes too
                self._listed[sandbox.cni.id] = sandbox
        if not request.more:
            self._sandboxes = self._listed
            self._is_synchronized = True
            self._on_fault("")
            log.info("connected to the container runtime")
            for sandbox in self._sandboxes.values():
                if self._driver.serves(sandbox) and not self._driver.is_guarded(sandbox):  # no hook will ask for it
                    self._start(self._driver.confirm(sandbox))
        return nri.SynchronizeResponse(more=request.more).SerializeToString()

    async def _answer_event(
        self, connection: ttrpc.Connection, call: ttrpc.Call, event: int, described: nri.Sandbox
    ) -> None:
        sandbox = _pod_sandbox(described)
        if event != _RUN:
            self._sandboxes.pop(sandbox.cni.id, None)
            if self._driver.serves(sandbox):  # if this fails, unpreparing the claim tries again
                await asyncio.wait([self._start(self._driver.detach(sandbox.cni))], timeout=_BRIEF_SECONDS)
        elif sandbox.cni.netns:
            self._sandboxes[sandbox.cni.id] = sandbox
            if self._driver.serves(sandbox) and (failure := await self._attach(sandbox)):
                del self._sandboxes[sandbox.cni.id]
                connection.answer(call, code=ttrpc.UNKNOWN, message=f"moorline: {failure}")
                return
        connection.answer(call)

    async def _attach(self, sandbox: PodSandbox) -> str | None:
        """Starts to attach. Returns an error only if nothing but a failed call can hold back the pod's containers.

        containerd before 2.2.6 leaks the sandbox of a failed call, and may then crash when it next starts.
        """
        attaching = self._start(self._driver.attach(sandbox))
        is_guarded = self._driver.is_guarded(sandbox)
        await asyncio.wait([attaching], timeout=_BRIEF_SECONDS if is_guarded else _LONGEST_SECONDS)
        if attaching.done() and attaching.result() and not is_guarded:
            return attaching.result() if await self._driver.has_lease(sandbox) else None
        self._start(self._confirm_after(attaching, sandbox))
        return None

    async def _confirm_after(self, attaching: asyncio.Task[str | None], sandbox: PodSandbox) -> None:
        if not await attaching and sandbox.cni.id in self._sandboxes:
            await self._driver.confirm(sandbox)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[str | None]:
        """Runs work in the background. The task's result is its error message, if it fails."""

        async def run() -> str | None:
            try:
                await work
            except (CniError, OSError) as error:
                return str(error)
            except Exception as error:  # one pod's config must not stop the driver for all
                log.exception("cannot work on a sandbox")
                return f"internal error: {error!r}"
            return None

        return self._tasks.create_task(run())


def _configure(request: nri.ConfigureRequest) -> bytes:
    if request.runtime_name == "containerd" and re.match(r"v?1\.", request.runtime_version):
        raise ConnectionError(f"containerd {request.runtime_version} may ignore CDI hooks, so 2.0 or later is needed")
    return nri.ConfigureResponse(event_mask=sum(1 << (event - 1) for event in _EVENTS.values())).SerializeToString()


def _pod_sandbox(described: nri.Sandbox) -> PodSandbox:
    netns = next((namespace.path for namespace in described.linux.namespaces if namespace.type == "network"), "")
    expected = tuple(comma_list(described.annotations.get(names.INTERFACES, "")))
    pod = described.pod_namespace, described.pod_name
    return PodSandbox.of(described.id, netns, pod, described.pod_uid, expected)._replace(pid=described.pid)
