"""Classifies an explanation: tells which situation a pod is in, from codes and counts alone."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple, TypeAlias

from moorline_model.api.reports import ClusterReport, SubnetReport
from moorline_model.explain.findings import Explanation, Obstacle
from moorline_model.reasons import codes
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage, tally

Situation: TypeAlias = Literal[
    "never-fits", "full", "node-coming", "claim-wrong", "cluster-silent", "held-back", "placing", "settled"
]


class Cause(Enum):
    """Why a pod is where it is. Several causes share one documented situation."""

    SETTLED = auto()
    FITS = auto()
    COMMITTING = auto()
    GRANT_PENDING = auto()
    INVALID = auto()
    UNDECLARED = auto()
    HUB_RECOVERING = auto()
    ADDRESSES_WITHHELD = auto()
    CLUSTER_SILENT = auto()
    NODE_COMING = auto()
    HELD_BACK = auto()
    AWAITING_VICTIMS = auto()
    AWAITING_BINDING = auto()
    OLDER_REVISION = auto()
    NO_NEIGHBOURS = auto()
    NO_ROOM = auto()
    NEVER_FITS = auto()


_SITUATIONS: dict[Cause, Situation] = {
    Cause.SETTLED: "settled",
    Cause.FITS: "placing",
    Cause.COMMITTING: "placing",
    Cause.GRANT_PENDING: "placing",
    Cause.INVALID: "claim-wrong",
    Cause.UNDECLARED: "claim-wrong",
    Cause.HUB_RECOVERING: "cluster-silent",
    Cause.ADDRESSES_WITHHELD: "cluster-silent",
    Cause.CLUSTER_SILENT: "cluster-silent",
    Cause.NODE_COMING: "node-coming",
    Cause.HELD_BACK: "held-back",
    Cause.AWAITING_VICTIMS: "placing",
    Cause.AWAITING_BINDING: "held-back",
    Cause.OLDER_REVISION: "held-back",
    Cause.NO_NEIGHBOURS: "full",
    Cause.NO_ROOM: "full",
    Cause.NEVER_FITS: "never-fits",
}


class Conclusion(NamedTuple):
    cause: Cause
    shortages: tuple[Shortage, ...] = ()
    """Those that the operator can do something about."""
    cluster: str | None = None
    """The cluster that decides, where one does."""
    silent: tuple[str, ...] = ()

    @property
    def situation(self) -> Situation:
        return _SITUATIONS[self.cause]


def conclude(explanation: Explanation, subnets: Sequence[SubnetReport], fleet: Sequence[ClusterReport]) -> Conclusion:
    """Finds the pod's situation. Of the clusters that the pod allows, the one that is nearest to taking it decides."""
    silent = tuple(verdict.cluster for verdict in explanation.clusters if verdict.verdict == "silent")
    conclusion = _without_shortages(explanation) or _from_shortages(explanation, subnets, fleet, silent)
    return conclusion._replace(silent=conclusion.silent or silent)


def _without_shortages(explanation: Explanation) -> Conclusion | None:
    if explanation.pod.state in ("placed", "succeeded", "failed", "deleting"):
        return Conclusion(Cause.SETTLED)
    for answer, cause in (("fits", Cause.FITS), ("invalid", Cause.INVALID)):
        if clusters := [verdict.cluster for verdict in explanation.clusters if verdict.verdict == answer]:
            return Conclusion(cause, cluster=clusters[0])
    return None


def _from_shortages(
    explanation: Explanation, subnets: Sequence[SubnetReport], fleet: Sequence[ClusterReport], silent: tuple[str, ...]
) -> Conclusion:
    pod = explanation.pod
    unfit = [verdict for verdict in explanation.clusters if verdict.verdict == "no-fit" and not verdict.is_excluded]
    short = tally(shortage for verdict in unfit for shortage in verdict.shortages)
    if awaited := _having(short, {ReasonCode.HUB_RECOVERING}):
        return Conclusion(Cause.HUB_RECOVERING, silent=tuple(shortage.what for shortage in awaited))
    if victims := _having(short, {ReasonCode.AWAITING_VICTIMS}):
        return Conclusion(Cause.AWAITING_VICTIMS, victims)
    if binding := _having(short, codes.NOMINATED):
        return Conclusion(Cause.AWAITING_BINDING, binding)
    growing = [group for verdict in unfit for group in verdict.groups if group.helps]
    if pod.state == "scaling" or growing:
        return Conclusion(Cause.NODE_COMING, cluster=pod.cluster or growing[0].cluster)
    if older := _having(short, {ReasonCode.OLDER_REVISION}):
        return Conclusion(Cause.OLDER_REVISION, older)
    hopeful = [verdict for verdict in unfit if not verdict.lasting]
    obstacles = [obstacle for verdict in hopeful for obstacle in verdict.obstacles]
    if withholding := _withholding(obstacles, subnets, fleet):
        return Conclusion(Cause.ADDRESSES_WITHHELD, silent=withholding)
    if coming := _having(short, {ReasonCode.GRANT_PENDING}):
        return Conclusion(Cause.GRANT_PENDING, coming)
    if held := _having(short, codes.HELD_BACK):
        return Conclusion(Cause.HELD_BACK, held)
    if hopeful:
        passing = [obstacle for obstacle in obstacles if obstacle.passing] or obstacles
        lonely = {obstacle.shortage.code for obstacle in passing} == {ReasonCode.POD_AFFINITY}
        return Conclusion(
            Cause.NO_NEIGHBOURS if lonely else Cause.NO_ROOM, tally(obstacle.shortage for obstacle in passing)
        )
    lasting = tally(shortage for verdict in unfit for shortage in verdict.lasting)
    if undeclared := _having(lasting, codes.UNDECLARED):
        return Conclusion(Cause.UNDECLARED, undeclared)
    if silent:
        return Conclusion(Cause.CLUSTER_SILENT)
    if explanation.committing_to:
        return Conclusion(Cause.COMMITTING, cluster=explanation.committing_to)
    excluded = tally(shortage for verdict in explanation.clusters for shortage in verdict.shortages)
    return Conclusion(Cause.NEVER_FITS, lasting or excluded or (Shortage(ReasonCode.NO_CLUSTERS),))


def _having(shortages: tuple[Shortage, ...], wanted: Collection[ReasonCode]) -> tuple[Shortage, ...]:
    return tuple(shortage for shortage in shortages if shortage.code in wanted)


def _withholding(
    obstacles: list[Obstacle], subnets: Sequence[SubnetReport], fleet: Sequence[ClusterReport]
) -> tuple[str, ...]:
    """Returns the clusters whose silence keeps addresses from the pod. One may be a cluster that it does not allow."""
    silent = {cluster.name for cluster in fleet if cluster.state == "silent"}
    found: set[str] = set()
    for subnet in subnets:
        short = {obstacle.shortage.code for obstacle in obstacles if subnet.name in obstacle.subnets}
        if ReasonCode.GRANT_PENDING in short:
            found.update(subnet.waiting_for)
        if short & codes.SHORT_OF_ADDRESSES:
            found |= {share.cluster for share in subnet.clusters if share.granted > share.used} & silent
    return tuple(sorted(found))
