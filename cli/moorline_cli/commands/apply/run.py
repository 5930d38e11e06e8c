"""`moorline apply` submits the objects in files to the hub. It can also wait, prune, or only show the effect."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.manifest_files import check_sizes, load_for_hub, show_receipts, submission_for
from moorline_cli.options import Output
from moorline_cli.submission import Submission, kind_of
from moorline_cli.terminal import CommandError, complain, progress, say, table
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_manifests.contents import Manifests
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.k8s.meta import parse_selector


class Request(NamedTuple):
    files: list[str]
    namespace: str | None
    selector: str
    wait: float
    dry_run: bool
    prune: bool
    skip_unknown: bool


def run(nats: Endpoint, request: Request, output: Output) -> int:
    if request.prune and not request.selector.strip():
        raise CommandError("--prune needs -l, which says what it may delete", 2)
    manifests = load_for_hub(request.files, request.namespace, request.selector)
    check_sizes(manifests)
    return asyncio.run(_run(nats, manifests, request, output))


async def _run(nats: Endpoint, manifests: Manifests, request: Request, output: Output) -> int:
    async with HubClient.at(nats) as hub:
        submission = await submission_for(hub, manifests)
        _refuse_unknown(submission, may_skip=request.skip_unknown)
        _keep_to_scope(hub, manifests)
        pruned = await _to_prune(hub, submission, request) if request.prune else []
        if request.dry_run:
            return await _preview(hub, manifests, submission, pruned, output)
        receipts = await hub.submit(manifests, submission)
        if all(receipt.result != "refused" for receipt in receipts):
            receipts += await hub.delete(pruned)
        elif pruned:
            complain("nothing was pruned, since an object was refused")
        accepted = show_receipts(receipts, quiet=output in (Output.JSON, Output.YAML))
        submitted = [one.object for one in receipts if one.result in ("created", "configured", "unchanged")]
        is_done = await _wait(hub, submitted, receipts, request.wait, output)
    return 0 if accepted and (is_done or not request.wait) else 1


def _refuse_unknown(submission: Submission, *, may_skip: bool) -> None:
    if submission.unknown and not may_skip:
        first = {kind_of(document): document for document in reversed(submission.unknown)}
        listed = ", ".join(f"{kind} ({document.where()})" for kind, document in sorted(first.items()))
        raise CommandError(
            f"nothing was submitted, since the fleet does not take {listed}. "
            "Give --skip-unknown to leave those out, or have a site's operator start its agent with --allow-kind",
            2,
        )
    for kind, count in Counter(map(kind_of, submission.unknown)).items():
        complain(f"skipping {count} {kind} object{'s' if count > 1 else ''}: the fleet does not take that kind")


def _keep_to_scope(hub: HubClient, manifests: Manifests) -> None:
    """A confined submitter cannot declare Subnets. Its definitions use those that an operator has declared."""
    if not hub.is_confined:
        return
    manifests.items = [item for item in manifests.items if not (item.kind is kinds.SUBNET and item.value.implied)]
    for item in (*manifests.of(kinds.SUBNET), *manifests.of(kinds.VLAN_POOL)):
        problem = f"confined credentials cannot change {item.kind.name} {item.value.name}"
        raise CommandError(f"{item.document.where()}: {problem}, so nothing was submitted")


async def _to_prune(hub: HubClient, submission: Submission, request: Request) -> list[m.Reference]:
    """Returns what has the labels, is in a namespace of the files, and is not in them. A Namespace is never pruned."""
    kept = {one.reference for one in submission.outgoing}
    namespaces = {request.namespace, *(reference.namespace for reference in kept)} - {""}
    labels = {entry.reference: entry.labels for entry in await hub.objects() if entry.report.state != "deleting"}
    bare = (entry for entry in await hub.pods() if not entry.workload and entry.report.state != "deleting")
    labels |= {m.Reference(kinds.POD.name, *one.key): one.labels for one in bare}
    selector = parse_selector(request.selector)
    return sorted(one for one in labels.keys() - kept if one.namespace in namespaces and selector.matches(labels[one]))


async def _preview(
    hub: HubClient, manifests: Manifests, submission: Submission, pruned: Sequence[m.Reference], output: Output
) -> int:
    subnets = tuple(item.value for item in manifests.of(kinds.SUBNET))
    previewed = await hub.call(subjects.PREVIEW, m.Preview(tuple(one.body for one in submission.outgoing), subnets))
    receipts = [*await hub.preview_ipam(manifests), *previewed.receipts, *(m.Receipt(one, "deleted") for one in pruned)]
    is_data = printers.as_data(output, {"objects": receipts, "placements": previewed.placements})
    accepted = show_receipts(receipts, quiet=is_data, suffix=" (dry run)")
    if previewed.placements and not is_data:
        say()
        rows = (
            (one.object.path, _shares(one.before), _shares(one.after), one.unplaced) for one in previewed.placements
        )
        table(["WORKLOAD", "NOW", "THEN", "UNPLACED"], rows)
        printers.reasons((one.object.path, one.reason) for one in previewed.placements)
    return 0 if accepted else 1


def _shares(targets: dict[str, int]) -> str:
    return " ".join(f"{cluster}={count}" for cluster, count in sorted(targets.items()))


async def _wait(
    hub: HubClient, submitted: list[m.Reference], receipts: list[m.Receipt], seconds: float, output: Output
) -> bool:
    """Waits, and prints the result. Returns whether every workload is ready, and every bare pod placed."""
    deadline = time.monotonic() + seconds
    pods = [target.key for target in submitted if target.kind == kinds.POD.name]
    workloads = [target for target in submitted if target.kind in objects.WORKLOAD_KINDS]
    supports = [target for target in submitted if target.kind not in (kinds.POD.name, *objects.WORKLOAD_KINDS)]
    with progress("decided", len(pods) if seconds else 0) as advance:
        bare = await hub.wait(pods, lambda entry: entry.report.state not in ("pending", "scaling"), seconds, advance)
    with progress("ready", len(workloads) if seconds else 0) as advance:
        states = await hub.wait_for_objects(workloads, _has_settled, deadline - time.monotonic(), advance)
    delivered = await hub.wait_for_objects(supports if seconds else [], _has_arrived, deadline - time.monotonic())
    pod_reports = [entry.report for entry in (*bare, *(await hub.pods(workloads=workloads) if workloads else ()))]
    reports = [entry.report for entry in states]
    if not printers.as_data(output, {"objects": receipts, "pods": pod_reports, "workloads": reports}) and seconds:
        if reports:
            say()
            printers.applied(reports, with_kind=True)
        if pod_reports:
            say()
            printers.pods(pod_reports, wide=output is Output.WIDE)
    failed = [entry.report for entry in delivered if entry.report.state == "failed"]
    for report in failed:
        complain(f"{report.kind.lower()}/{report.name} failed {report.reason}")
    is_placed = len(bare) == len(pods) and all(entry.report.state in ("placed", "succeeded") for entry in bare)
    is_ready = len(reports) == len(workloads) and all(report.state in ("ready", "complete") for report in reports)
    return is_placed and is_ready and not failed


def _has_settled(entry: m.ObjectEntry) -> bool:
    """A Deployment that has failed in one cluster may yet move to another. A Job's failure is final."""
    report = entry.report
    return report.state in ("ready", "complete") or (report.state, report.kind) == ("failed", objects.JOB)


def _has_arrived(entry: m.ObjectEntry) -> bool:
    return all(share.state not in ("progressing", "outdated") for share in entry.report.clusters)
