"""`moorline plan`."""

from collections.abc import Mapping

from moorline_cli import showing
from moorline_cli.options import Output
from moorline_cli.reading import load
from moorline_cli.terminal import usage
from moorline_manifests.fleets import fleet_of
from moorline_manifests.reader import Manifests
from moorline_model.reports import PodReport
from moorline_placement.network.book import AddressBook
from moorline_placement.planning import plan
from moorline_placement.scores import DEFAULT_WEIGHTS, parse_weights
from moorline_placement.state import ClusterState


def planned(
    manifests: Manifests, weights: Mapping[str, float] = DEFAULT_WEIGHTS, *, feasible: bool = False
) -> list[PodReport]:
    fleet = fleet_of(manifests)
    book, clusters = AddressBook.owning(fleet.subnets), []
    for name, contents in fleet.clusters.items():
        clusters.append(state := ClusterState(name, contents.labels, book))
        for _, value in contents.objects:
            state.put(value)
    return list(plan(clusters, fleet.pods, feasible=feasible, weights=weights))


def run(files: list[str], output: Output, weights: list[str], *, feasible: bool) -> int:
    with usage():
        scoring = parse_weights(weights)
    reports = planned(load(files), scoring, feasible=feasible)
    if not showing.as_data(output, {"pods": reports, "scaleUps": []}):
        showing.pods(reports, wide=output is Output.WIDE)
    return 0 if all(report.state == "placed" for report in reports) else 1
