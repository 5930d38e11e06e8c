"""Carries out the hub's orders: applies each object, puts back what was changed by hand, and removes it again.

It works from the cluster's own record of the orders, so it needs no hub.
"""

from typing import NamedTuple

from msgspec.structs import replace

from moorline_agent.applications import ownership
from moorline_agent.applications.live_objects import LiveObjects
from moorline_agent.applications.namespaces import Namespaces
from moorline_agent.applications.progress import progress_of, progress_of_budget
from moorline_agent.applications.states import StateLog
from moorline_agent.applications.workload_pods import WorkloadPods
from moorline_agent.applications.writer import ObjectWriter
from moorline_agent.cluster import Cluster
from moorline_agent.records.orders import HeldOrder, OrderRecord, lacks_version
from moorline_common import messages as m
from moorline_common.errors import Conflict
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.logs import DecisionLog
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import THROTTLED, ApiError
from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject, Reference, is_system_namespace
from moorline_model.applications.records import ObjectState, OrderPhase, Progress
from moorline_model.kinds import Kind
from moorline_model.texts import cut

_PAUSE_SECONDS = 0.05
_LEAVING_SECONDS = 0.25
_RETRY_SECONDS = 5.0
_POLL_SECONDS = 10.0
"""How often a Secret is looked at, and an object of someone else's that stands in for ours."""
_LONGEST_NOTE = 500
_NEVER_DELETED = (objects.NAMESPACE, objects.VOLUME_CLAIM)
"""`Namespaces` deletes a namespace once it is empty."""
_GONE = Progress(ended="gone", failure="it was deleted in its cluster, and a Job is created only once")
_log = DecisionLog(__name__)


class _Outcome(NamedTuple):
    phase: OrderPhase
    note: str = ""
    progress: Progress | None = None
    again: float | None = None
    """The seconds after which the object is reconciled again."""


class Applier:
    def __init__(
        self,
        *,
        cluster: Cluster,
        record: OrderRecord,
        live: LiveObjects,
        pods: WorkloadPods,
        namespaces: Namespaces,
        states: StateLog,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._record = record
        self._live = live
        self._pods = pods
        self._namespaces = namespaces
        self._states = states
        self._clock = clock
        self._writer = ObjectWriter(cluster, record, live, namespaces, clock)
        self._locks: KeyedLock[Reference] = KeyedLock()
        self._job_results: dict[Reference, Progress] = {}
        """Its TTL may delete a Job before it is next reconciled."""
        self._waiting_for: dict[Reference, set[Reference]] = {}
        self._changed_pods: set[Reference] = set()
        self._controller = Controller("applying", self._reconcile, clock, workers=8)
        live.on_change(self._on_object)
        pods.on_change(self._on_pods)

    async def load(self) -> None:
        await self._record.load()
        await self._live.load()
        for held in self._record:
            self._announce(held)

    async def run(self) -> None:
        await run_until_first(self._live.run(), self._namespaces.run(), self._controller.run())

    async def deliver(self, request: m.Deliver) -> m.ObjectStates:
        """Stores the orders, and returns their objects' states. The work is done afterwards."""
        references = [order.object for order in request.orders]
        for order in request.orders:
            async with self._locks.hold(order.object):
                self._record.take(order)
        stored = list(filter(None, map(self._record.get, references)))
        await self._record.flush()
        for held in stored:
            state, serial = self._states.get(held.order.object), held.order.share.serial
            if state is None or state.serial < serial or (state.serial == serial and state.lacks_version):
                self._announce(held)
        return self._states.of(references)

    def _announce(self, held: HeldOrder) -> None:
        """Gives an order that is stored its first state. Nothing is done for it before."""
        order = held.order
        before = self._states.get(order.object)
        progress = (
            before and before.progress and replace(before.progress, is_complete=False, is_scheduled=False, stuck=0)
        )
        phase: OrderPhase = (
            "removed" if held.is_removed else "removing" if order.share.phase == "removing" else "applying"
        )
        self._states.set(ObjectState(order.object, order.share.serial, phase, progress=progress or held.result))
        self._controller.add(order.object)

    def _on_object(self, reference: Reference, value: LiveObject | None) -> None:
        if reference not in self._record.live:
            return
        if value and reference.kind == objects.JOB and (progress := progress_of(objects.JOB, value)).ended:
            self._job_results[reference] = progress
        self._controller.add(reference)

    def _on_pods(self, workload: Reference) -> None:
        """Gathers the changes, since each reconcile looks at all of a workload's pods."""
        if not self._changed_pods:
            self._clock.call_later(_PAUSE_SECONDS, self._add_changed)
        self._changed_pods.add(workload)

    def _add_changed(self) -> None:
        for workload in self._changed_pods & self._record.live.keys():
            self._controller.add(workload)
        self._changed_pods.clear()

    async def _reconcile(self, reference: Reference) -> Requeue | None:
        async with self._locks.hold(reference):
            held, state = self._record.live.get(reference), self._states.get(reference)
            if held is None or state is None or state.serial != held.order.share.serial:
                return None
            is_removing = held.order.share.phase == "removing"
            try:
                outcome = await (self._remove(held) if is_removing else self._keep(held))
            except ApiError as error:
                if isinstance(error, Conflict) or error.status == THROTTLED:
                    raise
                # The API server's text may quote a value.
                is_secret = reference.kind == objects.SECRET
                outcome = _failure(f"the API server refused it with status {error.status}" if is_secret else str(error))
            note = cut(outcome.note, _LONGEST_NOTE)
            if outcome.phase == "failed" and note != state.note:
                _log.info("apply-failed", object=reference.path, cluster=self._cluster.name, reason=note)
            lacks = not is_removing and not held.result and lacks_version(held.order)
            progress = outcome.progress or (None if outcome.phase == "removed" else state.progress)
            self._states.set(ObjectState(reference, state.serial, outcome.phase, note, progress, lacks_version=lacks))
        for waiting in self._waiting_for.pop(reference, ()) if outcome.phase in ("applied", "failed") else ():
            self._controller.add(waiting)
        return None if outcome.again is None else Requeue(outcome.again)

    async def _keep(self, held: HeldOrder) -> _Outcome:
        order, reference = held.order, held.order.object
        namespace = reference.home
        if is_system_namespace(namespace) or namespace == self._cluster.config.namespace:
            return _Outcome("failed", f"nothing can be applied in the system namespace {namespace}")
        if (kind := self._live.kind(reference.kind)) is None:
            if reference.kind == objects.DEFINITION:
                return _Outcome(
                    "applied", "the cluster does not serve this kind, so pods get claims that are made from it"
                )
            return _failure(f"cluster {self._cluster.name} does not allow the kind {reference.kind}")
        self._live.watch(reference.kind)
        if held.result:
            return _Outcome("applied", progress=held.result)
        if not (held.is_made or self._writer.has_written(order)) and (waiting := self._wait_for_required(order)):
            return waiting

        live = await self._writer.current(kind, reference)
        is_foreign = live is not None and not ownership.is_ours(live)
        if held.is_made and (result := self._result_of_job(reference, None if is_foreign else live)):
            self._record.put(replace(held, result=result))
            await self._record.flush()
            return _Outcome("applied", progress=result)
        if live and is_foreign:
            objection = ownership.objection_to(
                self._cluster, reference, order.version.body if order.version else None, live
            )
            return (
                _failure(objection)
                if objection
                else _Outcome("applied", "the cluster has its own, which is used as it is", again=_POLL_SECONDS)
            )
        if live and live.metadata.deletion_timestamp:
            return _Outcome("applying", "it is being deleted in the cluster, and will be made again", again=1)
        return await self._bring_in_line(held, kind, live)

    async def _bring_in_line(self, held: HeldOrder, kind: Kind[LiveObject], live: LiveObject | None) -> _Outcome:
        order, reference = held.order, held.order.object
        due = None if lacks_version(order) else self._writer.seconds_until_due(order, live)
        if due == 0 and order.version:
            event = "put-back" if self._writer.has_written(order) else "applied"
            live, due = await self._writer.write(held, order.version, kind, live), None
            _log.info(event, object=reference.path, cluster=self._cluster.name, generation=order.share.generation)
        if live is None:
            return _Outcome("applying", "it was deleted in the cluster, and will be made again", again=due)
        if reference.kind == objects.BUDGET:
            return _Outcome("applied", progress=progress_of_budget(live), again=due)
        if reference.kind not in objects.WORKLOAD_KINDS:
            return _Outcome("applied", again=due or (_POLL_SECONDS if reference.kind == objects.SECRET else None))
        progress = replace(
            progress_of(reference.kind, live, *self._pods.counts(reference)),
            is_autoscaled=self._live.is_autoscaled(reference),
            is_on_cordoned_node=self._pods.is_on_cordoned_node(reference),
        )
        return _Outcome("applied", progress=progress, again=due)

    def _wait_for_required(self, order: m.Order) -> _Outcome | None:
        for required in order.required:
            state = self._states.get(required)
            if state is None or state.phase != "applied":
                self._waiting_for.setdefault(required, set()).add(order.object)
                if state and state.phase == "failed":
                    return _failure(f"it needs {required}: {state.note}")
                return _Outcome("applying", f"waiting for {required}", again=_RETRY_SECONDS)
        return None

    def _result_of_job(self, reference: Reference, live: LiveObject | None) -> Progress | None:
        """Returns how a Job that was made has ended, or None if it has not."""
        if live:
            progress = progress_of(objects.JOB, live)
            return progress if progress.ended else None
        if (cached := self._live.cached(reference)) and ownership.is_ours(cached):
            raise Conflict("the watch has yet to show how the Job ended")
        return self._job_results.get(reference, _GONE)

    async def _remove(self, held: HeldOrder) -> _Outcome:
        order, reference = held.order, held.order.object
        kind = None if reference.kind in _NEVER_DELETED else self._live.kind(reference.kind)
        live = await self._live.read(kind, reference) if kind else None
        live = live if live and ownership.is_ours(live) else None
        if held.is_made and not order.share.is_deleted and not (live and live.metadata.deletion_timestamp):
            progress = held.result or (progress_of(objects.JOB, live) if live else self._job_results.get(reference))
            if progress and (progress.succeeded or progress.ended):  # moving it would run that part again
                return _Outcome("applied", progress=progress)
        if kind and live and not live.metadata.deletion_timestamp:
            is_workload = reference.kind in objects.WORKLOAD_KINDS
            await self._cluster.client.delete(kind, live, unchanged=held.is_made, foreground=is_workload)
            live = await self._live.read(kind, reference)
        if live or self._pods.remain(reference):
            return _Outcome("removing", "waiting for it and its pods to go", again=_LEAVING_SECONDS)
        for dropped in self._record.bury(held):
            self._states.forget(dropped)
        try:
            await self._record.flush()
        except BaseException:
            self._record.put(held)
            raise
        self._writer.forget(reference)
        self._job_results.pop(reference, None)
        self._namespaces.check(reference.home)
        _log.info("removed", object=reference.path, cluster=self._cluster.name)
        return _Outcome("removed")


def _failure(note: str) -> _Outcome:
    return _Outcome("failed", note, again=_RETRY_SECONDS)
