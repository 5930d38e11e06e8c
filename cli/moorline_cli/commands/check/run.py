"""`moorline check`."""

from collections.abc import Iterable

from moorline_cli import printers
from moorline_cli.commands.plan.run import states_of
from moorline_cli.manifest_files import check_sizes
from moorline_cli.options import Output
from moorline_cli.terminal import complain, say
from moorline_manifests.checks import groups, subnets
from moorline_manifests.checks.claims import ClaimChecker
from moorline_manifests.checks.pods import PodChecker
from moorline_manifests.contents import Manifests
from moorline_manifests.findings import Finding
from moorline_manifests.fleets import fleet_of, is_local
from moorline_manifests.reader import read_texts
from moorline_manifests.yaml.files import texts
from moorline_model import kinds
from moorline_model.node_groups.templates import UnusableGroup


def run(files: list[str], namespace: str | None, output: Output) -> int:
    unopened: list[Finding] = []
    findings = findings_in(list(texts(files, unopened.append)), namespace)
    problems = unopened + [each for each in findings if each.severity not in ("notice", "skipped")]
    places = {each.where for each in problems}
    for notice in (each for each in findings if each.severity in ("notice", "skipped") and each.where not in places):
        complain(f"{notice.where}: {notice.message}")
    if any(each.severity == "unreadable" for each in problems):
        for problem in problems:
            complain(str(problem) if problem.severity == "unreadable" else _line(problem))
        return 2
    errors = sum(each.severity == "error" for each in problems)
    counts = {"errors": errors, "warnings": len(problems) - errors}
    rows = [each._asdict() | {"object": each.object or None, "field": each.field or None} for each in problems]
    if not printers.as_data(output, {"problems": rows, **counts}):
        for problem in problems:
            say(_line(problem))
        summary = ", ".join(f"{count} {what[:-1] if count == 1 else what}" for what, count in counts.items())
        say(summary if problems else "No problems found.", bold=True)
    return 1 if errors else 0


def _line(problem: Finding) -> str:
    """As compilers write it, so that an editor can jump there."""
    return f"{problem.where}: {problem.severity}: {problem.text}"


def findings_in(sources: Iterable[tuple[str, str]], namespace: str | None = None) -> list[Finding]:
    """By file and line, and each once: the pods of a workload share their faults."""
    sources, found = list(sources), dict[Finding, None]()
    _check(read_texts(sources, namespace, found.setdefault))
    order = {name: turn for turn, (name, _) in enumerate(sources)}
    return sorted(found, key=lambda each: (order[each.file], each.line or 0))


def _check(manifests: Manifests) -> None:
    fleet = fleet_of(manifests)
    states = states_of(fleet)
    check_sizes(manifests)
    subnets.check(manifests.of(kinds.SUBNET))
    claims = ClaimChecker(manifests, states)
    given = {
        (item.kind.name, item.value.namespace, item.value.name): claims.check(item)
        for item in manifests.items
        if item.kind in (kinds.TEMPLATE, kinds.CLAIM)
    }
    pods = PodChecker(manifests, states, given)
    for item in manifests.of(kinds.POD):
        if not is_local(item) and not item.value.finished:
            pods.check(item)
    templates = (
        template
        for name, contents in fleet.clusters.items()
        for template in manifests.scaling.groups(name, [value for _, value in contents.objects])
    )
    groups.check(manifests.scaling, [each for each in templates if isinstance(each, UnusableGroup)])
