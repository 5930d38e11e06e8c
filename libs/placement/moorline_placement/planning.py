"""`plan`: the engine in a loop over pods, on clusters that exist only as objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorline_model.claims import ResourceClaim, ResourceClaimTemplate
from moorline_model.pods import Pod
from moorline_model.reports import Holdings, PodReport
from moorline_model.shortages import Invalid, NoFit, blocked, combine
from moorline_placement import scores
from moorline_placement.asks import Ask, resolve
from moorline_placement.engine import Fits, evaluate, reserve
from moorline_placement.state import ClusterState


def plan(
    clusters: Sequence[ClusterState],
    pods: Iterable[Pod],
    *,
    feasible: bool = False,
    weights: Mapping[str, float] = scores.DEFAULT_WEIGHTS,
) -> Iterator[PodReport]:
    """Places each pod in turn, changing the clusters. Ties go to the first cluster and node by name."""
    clusters = sorted(clusters, key=lambda state: state.name)
    for turn, pod in enumerate(pods, start=1):
        fitting: list[tuple[ClusterState, Ask, Fits]] = []
        verdicts: list[NoFit | Invalid] = []
        for state in clusters:
            ask = _ask(pod, state, clusters)
            outcome = (
                evaluate(state, ask, limit=None if feasible else 1, weights=weights) if isinstance(ask, Ask) else ask
            )
            if isinstance(outcome, Fits):
                assert isinstance(ask, Ask)
                fitting.append((state, ask, outcome))
            else:
                verdicts.append(outcome)
        report = _place(fitting, turn) if fitting else combine(verdicts).report(pod.namespace, pod.name)
        if feasible:
            nodes = sorted(f"{state.name}/{fit.node}" for state, _, found in fitting for fit in found.fits)
            report = replace(report, feasible_nodes=tuple(nodes))
        yield report


def _ask(pod: Pod, state: ClusterState, clusters: Sequence[ClusterState]) -> Ask | NoFit | Invalid:
    """A claim is fleet-wide: once one cluster has allocated it, no other may."""
    ask = resolve(pod, state.objects(ResourceClaim), state.objects(ResourceClaimTemplate))
    for asked in ask.claims if isinstance(ask, Ask) else ():
        copies = (other.objects(ResourceClaim).get(asked.claim.key) for other in clusters)
        if not asked.claim.status.allocation and any(copy and copy.status.allocation for copy in copies):
            return blocked("claim-elsewhere", asked.claim.name, int(state.table.live.sum()))
    return ask


def _place(fitting: list[tuple[ClusterState, Ask, Fits]], turn: int) -> PodReport:
    state, ask, found = min(fitting, key=lambda each: (each[2].tier, -each[2].fits[0].score))
    with reserve(state, ask, found.fits[0], now=turn) as reservation:
        for claim in reservation.claims:
            state.put(claim)
        reservation.commit()
    held, pod = Holdings.of(reservation.claims), ask.pod
    return PodReport(
        pod.namespace,
        pod.name,
        "placed",
        state.name,
        reservation.node,
        devices=held.devices,
        attachments=held.attachments,
    )
