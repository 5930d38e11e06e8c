"""`moorline delete` deletes submitted objects by name, label or file, and waits until they are gone."""

import asyncio
import time
from dataclasses import dataclass

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.manifest_files import load_for_hub, show_receipts, submission_for
from moorline_cli.options import Output
from moorline_cli.queries import Query, kind_of_plural, listed, pod_entries
from moorline_cli.resource_names import DELETED, plural_of, targets
from moorline_cli.submission import IPAM_KINDS
from moorline_cli.terminal import CommandError, complain, progress, usage
from moorline_common.bus.endpoint import Endpoint
from moorline_common.messages import Receipt, Reference
from moorline_manifests.contents import Manifests
from moorline_model import kinds
from moorline_model.applications.objects import BUILT_IN_KINDS, WORKLOAD_KINDS
from moorline_model.k8s.meta import parse_selector

_FLEET_WIDE = {kind.name for kind in (*BUILT_IN_KINDS.values(), *IPAM_KINDS) if not kind.namespaced}


@dataclass(frozen=True)
class Choice:
    """The arguments that say which objects to delete."""

    words: list[str]
    files: list[str]
    namespace: str | None
    selector: str
    everything: bool
    all_namespaces: bool


def run(nats: Endpoint, choice: Choice, wait: float, output: Output, *, ignore_missing: bool) -> int:
    references, queries = _chosen(choice)
    manifests = load_for_hub(choice.files, choice.namespace, choice.selector) if choice.files else None
    by_name = not (choice.files or queries)

    async def find_and_delete() -> int:
        async with HubClient.at(nats) as hub:
            if (
                len(choice.words) > 1
                and references[0].name == choice.words[0]
                and not plural_of(choice.words[0], DELETED)
            ):
                await _require_pod(hub, references[0])
            found = await _in_files(hub, manifests, choice.namespace) if manifests else await _scoped(hub, references)
            for query in queries:
                found += await _matching(hub, query)
            return await _delete(hub, found, wait, output, by_name=by_name, must_exist=by_name and not ignore_missing)

    return asyncio.run(find_and_delete())


async def _require_pod(hub: HubClient, first: Reference) -> None:
    """Fails unless the first word names a pod, so that `delete replicaset upf` does not delete the pod upf."""
    if not await hub.pods([first.key]):
        raise CommandError(
            f"{first.name!r} is neither a pod nor one of {', '.join(DELETED)}, so nothing was deleted", 2
        )


def _chosen(choice: Choice) -> tuple[list[Reference], list[Query]]:
    """Returns the objects that the arguments name, and the queries that will find the rest."""
    matching = bool(choice.selector.strip() or choice.everything)
    namespace = choice.namespace or "default"
    words = choice.words or ([kinds.POD.plural] if matching and not choice.files else [])
    if bool(words) == bool(choice.files) or (choice.files and choice.everything):
        raise CommandError("say what to delete: [KIND] NAME..., [KIND] -l LABELS, [KIND] --all, or -f FILE", 2)
    if choice.all_namespaces and (choice.files or not matching):
        raise CommandError("-A goes with -l or --all, and not with -f", 2)
    if choice.files:
        return [], []

    found = targets(words, DELETED, usual=kinds.POD.plural)
    if any(found.values()) == matching:
        raise CommandError(
            "give names, or -l or --all, not both" if matching else f"say which {min(found)} to delete", 2
        )
    kinds_named = {plural: kind_of_plural(plural) for plural in found}
    if not matching:
        return [
            Reference(kind, "" if kind in _FLEET_WIDE else own_namespace or namespace, name)
            for plural, kind in kinds_named.items()
            for own_namespace, name in found[plural]
        ], []
    if choice.namespace and (fleet_wide := sorted(_FLEET_WIDE.intersection(kinds_named.values()))):
        problem = f"{fleet_wide[0]}s are in no namespace, so nothing was deleted"
        raise CommandError(f"{problem}: delete them separately, without -n", 2)
    with usage():
        labels = parse_selector(choice.selector)
    scope = None if choice.all_namespaces else namespace
    return [], [Query(plural, names=(), namespace=scope, labels=labels) for plural in found]


async def _in_files(hub: HubClient, manifests: Manifests, namespace: str | None) -> list[Reference]:
    outgoing = (await submission_for(hub, manifests)).outgoing
    for one in outgoing:
        if namespace and one.reference.namespace not in ("", namespace):
            raise CommandError(
                f"{one.document.where()}: {one.reference} is in namespace {one.reference.namespace}, "
                f"but -n says {namespace}, so nothing was deleted",
                2,
            )
    # A Subnet that a file only implies may serve other files too, so it goes only by name.
    declared = (
        item
        for item in manifests.items
        if item.kind in IPAM_KINDS and not (item.kind is kinds.SUBNET and item.value.implied)
    )
    return [*(one.reference for one in outgoing), *(Reference(item.kind.name, *item.value.key) for item in declared)]


async def _scoped(hub: HubClient, references: list[Reference]) -> list[Reference]:
    """Takes the namespace from the objects of a further kind that has none, which only the fleet knows."""
    known = {kinds.POD.name, *BUILT_IN_KINDS, *_FLEET_WIDE}
    further = {} if all(one.kind in known for one in references) else await hub.further_kinds()
    return [one if further.get(one.kind, True) else Reference(one.kind, "", one.name) for one in references]


async def _matching(hub: HubClient, query: Query) -> list[Reference]:
    """A workload's pods are left out, since it would only replace them."""
    if query.plural == kinds.POD.plural:
        identities = [identity for identity, entry in (await pod_entries(hub, query)).items() if not entry.workload]
    else:
        identities = list(await listed(hub, query))
    return list(
        dict.fromkeys(Reference(kind_of_plural(query.plural), namespace, name) for _, namespace, name in identities)
    )


async def _delete(
    hub: HubClient, references: list[Reference], wait: float, output: Output, *, by_name: bool, must_exist: bool
) -> int:
    """Deletes the objects and returns the exit status.

    What has pods goes first, since a Subnet cannot be deleted under their leases.
    """
    deadline = time.monotonic() + wait
    first = [target for target in references if target.kind in (kinds.POD.name, *WORKLOAD_KINDS)]
    receipts = await hub.delete(first)
    left = await _wait(hub, receipts, deadline) if wait else []
    others = (target for target in references if target.kind not in (kinds.POD.name, *WORKLOAD_KINDS))
    later = await hub.delete(sorted(others, key=lambda target: target.kind == kinds.NAMESPACE.name))
    left += await _wait(hub, later, deadline) if wait and not left else []
    receipts += later
    if not references:
        complain("nothing matches")
    accepted = show_receipts(receipts, quiet=printers.as_data(output, {"objects": receipts}))
    for name, reason in left:
        complain(f"{name} is still being deleted after {wait:g} s: {reason or 'no answer yet'}")
    missing = must_exist and any(receipt.result == "absent" for receipt in receipts)
    kept = by_name and any(receipt.result == "kept" for receipt in receipts)
    return 0 if accepted and not (left or missing or kept) else 1


async def _wait(hub: HubClient, receipts: list[Receipt], deadline: float) -> list[tuple[str, str | None]]:
    """Returns the name of each deleted object that is still there at the deadline, with the reason."""
    deleted = [receipt.object for receipt in receipts if receipt.result in ("deleted", "kept")]
    pods = [target.key for target in deleted if target.kind == kinds.POD.name]
    others = [target for target in deleted if target.kind != kinds.POD.name]
    with progress("deleted", len(pods)) as advance:
        left_pods = await hub.wait(pods, lambda _: False, deadline - time.monotonic(), advance)
    left = await hub.wait_for_objects(
        others, lambda entry: entry.report.state != "deleting", deadline - time.monotonic()
    )
    reports = (entry.report for entry in left if entry.report.state == "deleting")
    return [
        *((f"pod/{entry.report.name}", entry.report.reason) for entry in left_pods),
        *((f"{report.kind.lower()}/{report.name}", report.reason) for report in reports),
    ]
