"""`moorline check` lists every problem in manifest files, with nothing running."""

from collections import Counter
from collections.abc import Iterable

from moorline_cli import printers
from moorline_cli.commands.plan.run import states_of
from moorline_cli.manifest_files import check_sizes
from moorline_cli.options import Output
from moorline_cli.terminal import complain, say
from moorline_cli.wording import counted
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
    problems = unopened + [finding for finding in findings if finding.severity not in ("notice", "skipped")]
    places = {problem.where for problem in problems}
    for finding in findings:
        if finding.severity == "notice" and finding.where not in places:
            complain(f"{finding.where}: {finding.message}")
    if skipped := [finding for finding in findings if finding.severity == "skipped"]:
        complain(_skipped_line(skipped))
    if any(problem.severity == "unreadable" for problem in problems):
        for problem in problems:
            complain(str(problem) if problem.severity == "unreadable" else _line(problem))
        return 2
    errors = sum(problem.severity == "error" for problem in problems)
    warnings = len(problems) - errors
    rows = [
        problem._asdict() | {"object": problem.object or None, "field": problem.field or None} for problem in problems
    ]
    if not printers.as_data(output, {"problems": rows, "errors": errors, "warnings": warnings}):
        for problem in problems:
            say(_line(problem))
        summary = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
        say(summary if problems else "No problems found.", bold=True)
    return 1 if errors else 0


def _line(problem: Finding) -> str:
    """Formats a problem as compilers do, so that an editor can jump there."""
    return f"{problem.where}: {problem.severity}: {problem.text}"


def _skipped_line(skipped: list[Finding]) -> str:
    """Counts the skipped objects by kind. A chart has dozens, and a line for each would bury the problems."""
    counts = Counter(finding.object.partition(" ")[0] for finding in skipped)
    by_kind = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
    return f"skipping {counted(len(skipped), 'object')} of kinds that Moorline does not read: {by_kind}"


def findings_in(sources: Iterable[tuple[str, str]], namespace: str | None = None) -> list[Finding]:
    """Checks the sources, and returns the findings sorted by file and line.

    Each appears once, although the pods of a workload share their faults.
    """
    sources = list(sources)
    found: dict[Finding, None] = {}
    _check(read_texts(sources, namespace, found.setdefault))
    order = {name: position for position, (name, _) in enumerate(sources)}
    return sorted(found, key=lambda finding: (order[finding.file], finding.line or 0))


def _check(manifests: Manifests) -> None:
    fleet = fleet_of(manifests)
    states = states_of(fleet)
    check_sizes(manifests)
    subnets.check(manifests.of(kinds.SUBNET))
    claims = ClaimChecker(manifests, states)
    checked_claims = {
        (item.kind.name, item.value.namespace, item.value.name): claims.check(item)
        for item in manifests.items
        if item.kind in (kinds.TEMPLATE, kinds.CLAIM)
    }
    pods = PodChecker(manifests, states, checked_claims)
    for item in manifests.of(kinds.POD):
        if not is_local(item) and not item.value.finished:
            pods.check(item)
    templates = (
        template
        for name, contents in fleet.clusters.items()
        for template in manifests.scaling.groups(name, [value for _, value in contents.objects])
    )
    groups.check(manifests.scaling, [template for template in templates if isinstance(template, UnusableGroup)])
