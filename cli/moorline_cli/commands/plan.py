"""`moorline plan`."""

from collections.abc import Callable, Mapping

from moorline_cli import showing
from moorline_cli.options import Output
from moorline_cli.reading import load
from moorline_cli.terminal import complain, say, table, usage
from moorline_manifests.fleets import fleet_of
from moorline_manifests.reader import Manifests
from moorline_model.node_templates import Unusable
from moorline_model.reports import PodReport, ScaleUp
from moorline_placement.growing import Growth
from moorline_placement.network.book import AddressBook
from moorline_placement.planning import plan
from moorline_placement.scores import DEFAULT_WEIGHTS, parse_weights
from moorline_placement.state import ClusterState


def planned(
    manifests: Manifests, weights: Mapping[str, float] = DEFAULT_WEIGHTS, *, feasible: bool = False
) -> list[PodReport]:
    return planned_with_growth(manifests, weights, feasible=feasible)[0]


def planned_with_growth(
    manifests: Manifests,
    weights: Mapping[str, float] = DEFAULT_WEIGHTS,
    *,
    feasible: bool = False,
    notice: Callable[[str], None] = lambda _: None,
) -> tuple[list[PodReport], list[ScaleUp]]:
    fleet, scaling = fleet_of(manifests), manifests.scaling
    book, clusters = AddressBook.owning(fleet.subnets), []
    for name, contents in fleet.clusters.items():
        state = ClusterState(name, contents.labels, book)
        for _, value in contents.objects:
            state.put(value)
        groups = scaling.groups(name, [value for _, value in contents.objects])
        for group in groups:
            if isinstance(group, Unusable):
                notice(f"{group.group} cannot grow: {group.reason}")
        clusters.append(Growth(state, groups, scaling.daemons(name)))
    reports = list(plan(clusters, fleet.pods, feasible=feasible, weights=weights))
    return reports, [each for cluster in clusters for each in cluster.scale_ups()]


def run(files: list[str], output: Output, weights: list[str], *, feasible: bool) -> int:
    with usage():
        scoring = parse_weights(weights)
    manifests = load(files)
    reports, scale_ups = planned_with_growth(manifests, scoring, feasible=feasible, notice=complain)
    if not showing.as_data(output, {"pods": reports, "scaleUps": scale_ups}):
        showing.pods(reports, wide=output is Output.WIDE)
        if scale_ups:
            say()
            table(
                ["GROUP", "CLUSTER", "FROM", "TO"],
                ((each.group, each.cluster, each.before, each.after) for each in scale_ups),
            )
    return 0 if all(report.state == "placed" for report in reports) else 1
