"""The pods that are reserved and not yet bound: they wait for victims to leave, for volumes, or for devices.

A nomination is an ordinary reservation that lasts. It is stored before anything is done for it, so a new leader holds
the same room, devices and addresses, and evicts no one else.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.records.nominations import Nomination, Removal, Stage, Victim, nomination_record
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.logs import DecisionLog
from moorline_model.k8s.claims import ClaimState
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, Verdict, blocked
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.dra.binding_conditions import unmet_conditions
from moorline_scheduling.resolved_pod import ResolvedPod

_FLUSH_SECONDS = 1.0
_KINDS_OF_VICTIM: dict[Removal, str] = {
    "preempt": "preempted pod{}",
    "replace": "pod{} of an older revision",
    "replace-unready": "pod{} of an older revision",
    "await": "terminating pod{}",
}
_log = DecisionLog(__name__)


class Placement(NamedTuple):
    """A reservation, and the pods that are still in its way."""

    reservation: Reservation
    victims: tuple[Victim, ...] = ()
    displaced: tuple[str, ...] = ()
    """The UIDs of lesser pods that are to lose their nominations."""
    has_room: bool = True

    @property
    def stage(self) -> Stage | None:
        """Returns what the pod has to wait for first, or None if it can be bound."""
        if not self.has_room:
            return "victims"
        if self.reservation.volumes:
            return "volumes"
        return "devices" if any(any(unmet_conditions(claim)) for claim in self.reservation.claims) else None


@dataclass
class Nominee:
    nomination: Nomination
    placement: Placement
    is_fresh: bool = False
    """The placement has just been decided, and need not be checked."""
    is_displaced: bool = False
    is_binding: bool = False
    """It is being bound or withdrawn, so it is too late to displace it."""
    has_asked: bool = False
    """This leader has asked for all its volumes."""
    evicted: set[str] = field(default_factory=set)


class Nominations:
    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock
        self._record = nomination_record(cluster.client, cluster.config.namespace)
        self._nominees: dict[Key, Nominee] = {}
        self._by_uid: dict[str, Nominee] = {}
        self._waiting_on: dict[str, set[Key]] = {}
        """From a victim's UID to the pods that wait for it."""
        self._listeners: list[Callable[[Nominee], None]] = []
        self._flusher = PeriodicController("the nominations' record", self._record.flush, clock, period=_FLUSH_SECONDS)

    def __iter__(self) -> Iterator[Nominee]:
        return iter(list(self._nominees.values()))

    def __len__(self) -> int:
        return len(self._nominees)

    def __contains__(self, uid: object) -> bool:
        """Returns whether the pod of that UID has a nomination that could still be taken away."""
        return isinstance(uid, str) and uid in self._by_uid and not self._by_uid[uid].is_binding

    @property
    def doomed(self) -> Container[str]:
        """The UIDs of all victims."""
        return self._waiting_on

    def get(self, key: Key) -> Nominee | None:
        return self._nominees.get(key)

    def of(self, pod: Pod) -> Nominee | None:
        return self._by_uid.get(pod.uid)

    def waiting_on(self, victim_uid: str) -> list[Nominee]:
        return [self._nominees[key] for key in self._waiting_on.get(victim_uid, ())]

    def on_due(self, listener: Callable[[Nominee], None]) -> None:
        """Has the listener called for each nominee that is new, or has lost its nomination to another."""
        self._listeners.append(listener)

    async def load(self) -> None:
        """Holds again what the stored nominations held. Call it before any pod is scheduled."""
        state = self._cluster.state
        for stored in await self._record.load():
            pod = self._cluster.pod(stored.pod)
            if pod is None or pod.uid != stored.uid or pod.spec.node_name or pod.finished:
                self._record.discard(stored.uid)
                continue
            reservation = state.reserve(pod, stored.node, stored.claims, self._clock.time(), stored.volumes)
            self._index(Nominee(stored, Placement(reservation, stored.victims, has_room=stored.stage != "victims")))

    def resume(self) -> None:
        """Has the nominations that were loaded attended to."""
        for nominee in self:
            self._announce(nominee)

    async def run(self) -> None:
        await self._flusher.run()

    def add(self, resolved: ResolvedPod, placement: Placement) -> Nominee:
        """Takes over a placement that cannot be bound yet."""
        pod = placement.reservation.pod
        if namesake := self._nominees.get(pod.key):  # that pod is gone, and so has made no writes that are still open
            self.drop(namesake)
        blank = Nomination(pod.key, pod.uid, "", "victims", 0, classes=resolved.classes, mentions=resolved.mentions)
        nominee = Nominee(blank, placement, is_fresh=True)
        self._index(nominee)
        self.update(nominee, placement)
        self._announce(nominee)
        return nominee

    def update(self, nominee: Nominee, placement: Placement) -> None:
        """Gives the nominee a placement that replaces its last. A stage's time runs from when it began on that node."""
        old, reservation = nominee.nomination, placement.reservation
        stage = placement.stage or old.stage
        is_new_wait = (stage, reservation.node, reservation.volumes) != (old.stage, old.node, old.volumes)
        self._unindex(nominee)
        nominee.placement = placement
        nominee.has_asked = nominee.has_asked and not is_new_wait
        nominee.nomination = replace(
            old,
            node=reservation.node,
            stage=stage,
            since=self._clock.time() if is_new_wait else old.since,
            claims=reservation.claims,
            volumes=reservation.volumes,
            victims=placement.victims,
        )
        self._index(nominee)
        if is_new_wait and placement.stage:
            victims = ["/".join(victim.pod) for victim in placement.victims]
            _log.info(
                "nominated", old.pod, cluster=self._cluster.name, node=reservation.node, awaits=stage, victims=victims
            )
        for uid in placement.displaced:
            self._by_uid[uid].is_displaced = True
            self._announce(self._by_uid[uid])

    async def store(self, nominee: Nominee) -> None:
        """Returns once the nomination would survive a restart."""
        self._record.put(nominee.nomination.uid, nominee.nomination)
        await self._record.flush()

    def drop(self, nominee: Nominee) -> None:
        """Ends the nomination, and frees what it holds unless its pod has been bound."""
        nominee.placement.reservation.release()
        self._unindex(nominee)
        self._record.discard(nominee.nomination.uid)

    def resolve(self, nominee: Nominee, pod: Pod) -> ResolvedPod | Verdict:
        """Finds the nominee's claims. A fleet pod's are made only when they are allocated."""
        nomination = nominee.nomination
        unmade = [replace(claim, status=ClaimState()) for claim in nomination.claims if not claim.uid]
        resolved = self._cluster.state.resolve(pod, unmade)
        if not isinstance(resolved, ResolvedPod):
            return resolved
        return resolved._replace(classes=nomination.classes, mentions=nomination.mentions)

    def remaining_victims(self, nominee: Nominee) -> list[Victim]:
        """Returns the victims that are still there, or whose claims have yet to be freed."""
        state = self._cluster.state
        victims = nominee.nomination.victims
        return [victim for victim in victims if victim.uid in state.pods.by_uid or state.claims_held_by(victim.uid)]

    def verdict(self, nominee: Nominee) -> Unschedulable:
        """Says what the nominee waits for. It names no other pod."""
        nomination = nominee.nomination
        holding = f"and holds its place on node {nomination.node}"
        if nomination.stage == "volumes":
            claims = ", ".join(binding.claim[1] for binding in nomination.volumes)
            return blocked(ReasonCode.AWAITING_VOLUME, f"volume claim {claims} to be bound, {holding}")
        if nomination.stage == "devices":
            unmet = (
                f"{one.condition} of {one.device}" for claim in nomination.claims for one in unmet_conditions(claim)
            )
            return blocked(ReasonCode.AWAITING_DEVICE, f"the binding condition {', '.join(unmet)}, {holding}")
        kinds = Counter(_KINDS_OF_VICTIM[victim.removal] for victim in self.remaining_victims(nominee))
        pods = " and ".join(f"{count} {kind}".format("s" * (count > 1)) for kind, count in sorted(kinds.items()))
        return blocked(ReasonCode.AWAITING_VICTIMS, f"{pods or 'other pods'} to leave, {holding}")

    def _announce(self, nominee: Nominee) -> None:
        for listener in self._listeners:
            listener(nominee)

    def _index(self, nominee: Nominee) -> None:
        nomination = nominee.nomination
        self._nominees[nomination.pod] = self._by_uid[nomination.uid] = nominee
        for victim in nomination.victims:
            self._waiting_on.setdefault(victim.uid, set()).add(nomination.pod)

    def _unindex(self, nominee: Nominee) -> None:
        nomination = nominee.nomination
        del self._nominees[nomination.pod], self._by_uid[nomination.uid]
        for victim in nomination.victims:
            self._waiting_on[victim.uid].remove(nomination.pod)
            if not self._waiting_on[victim.uid]:
                del self._waiting_on[victim.uid]
