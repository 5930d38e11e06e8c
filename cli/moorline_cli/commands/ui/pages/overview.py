"""The overview: the most pressing rows of each list. It asks nothing beyond the snapshot."""

from msgspec.structs import replace

from moorline_cli.commands.ui import summary
from moorline_cli.commands.ui.figures import figures_of
from moorline_cli.commands.ui.finder import Finder
from moorline_cli.commands.ui.found import Found, gaps_in
from moorline_cli.commands.ui.phases import commit_phases
from moorline_cli.commands.ui.snapshot import Snapshot
from moorline_cli.commands.ui.visit import Page, Visit
from moorline_common import messages as m

_CLUSTERS = m.Window(limit=20)
_SUBNETS = m.Window(limit=12)
_GROUPS = m.Window(limit=12)
_MOST_REASONS = 6
_MOST_NODES = 12


async def overview(_: Visit, finder: Finder) -> Page:
    return overview_of(finder.snapshot)


def overview_of(snapshot: Snapshot) -> Page:
    answers = {name: reading.value for name, reading in snapshot.overviews.items() if reading.value}
    phases, commits = commit_phases(answers.values())
    values = {
        "figures": figures_of(snapshot),
        "faulty_nodes": summary.faulty_nodes(snapshot),
        "stuck_pods": summary.stuck_pods(snapshot),
        "stuck_objects": summary.stuck_objects(snapshot),
        "clusters": summary.clusters(snapshot, _CLUSTERS),
        "workloads": summary.workloads(snapshot),
        "subnets": summary.fullest_subnets(snapshot, _SUBNETS),
        "reasons": _commonest_reasons(snapshot, answers),
        "vlans": _busiest_nodes(snapshot, answers),
        "groups": summary.groups(snapshot, _GROUPS),
        "phases": Found(phases, len(phases), gaps=gaps_in(snapshot.by_source(snapshot.overviews))),
        "commits": commits,
    }
    return Page("overview", "", values)


def _commonest_reasons(snapshot: Snapshot, answers: dict[str, m.ClusterOverview]) -> Found[m.Waiting]:
    reasons = [replace(reason, cluster=name) for name, answer in answers.items() for reason in answer.backlog.reasons]
    reasons += snapshot.pods.value.backlog.reasons if snapshot.pods.value else ()
    reasons.sort(key=lambda reason: -reason.count)
    return Found(reasons[:_MOST_REASONS], total=None, gaps=gaps_in(summary.backlogs(snapshot)))


def _busiest_nodes(snapshot: Snapshot, answers: dict[str, m.ClusterOverview]) -> Found[tuple[str, m.NodeVlans]]:
    nodes = [(cluster, node) for cluster, answer in answers.items() for node in answer.busiest]
    nodes.sort(key=lambda pair: -pair[1].count)
    shown = sorted(nodes[:_MOST_NODES], key=lambda pair: (pair[0], pair[1].node))
    total = sum(answer.vlan_nodes for answer in answers.values())
    return Found(shown, total, gaps=gaps_in(snapshot.by_source(snapshot.overviews)))
