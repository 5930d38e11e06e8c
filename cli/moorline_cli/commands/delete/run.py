"""`moorline delete` deletes submitted objects by name, label or file, and waits until the pods are gone."""

import asyncio
from dataclasses import dataclass

from moorline_cli import printers
from moorline_cli.client import IPAM_KINDS, SUBMITTED_KINDS, HubClient, reference, submittable
from moorline_cli.manifest_files import load_for_hub, show_receipts
from moorline_cli.options import Output
from moorline_cli.queries import Query, listed
from moorline_cli.resource_names import DELETED, plural_of, targets
from moorline_cli.terminal import CommandError, complain, progress, usage
from moorline_common.bus.endpoint import Endpoint
from moorline_common.messages import Reference
from moorline_model import kinds
from moorline_model.k8s.meta import parse_selector

_KINDS = {kind.plural: kind for kind in SUBMITTED_KINDS}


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
    if len(choice.words) > 1 and references[0].name == choice.words[0] and not plural_of(choice.words[0], DELETED):
        asyncio.run(_require_pod(nats, references[0]))
    by_name = not (choice.files or queries)
    must_exist = by_name and not ignore_missing
    return asyncio.run(_delete(nats, references, queries, wait, output, by_name=by_name, must_exist=must_exist))


async def _require_pod(nats: Endpoint, first: Reference) -> None:
    """Fails unless the first word names a pod, so that `delete service upf` does not delete the pod upf."""
    async with HubClient.at(nats) as hub:
        if not await hub.pods([(first.namespace, first.name)]):
            raise CommandError(
                f"{first.name!r} is neither a pod nor one of {', '.join(DELETED)}, so nothing was deleted. "
                "The pods of a Deployment, StatefulSet or Job go with -f or -l",
                2,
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
        items = list(filter(submittable, load_for_hub(choice.files, choice.namespace, choice.selector).items))
        for item in items:
            if choice.namespace and item.kind.namespaced and item.value.namespace != choice.namespace:
                raise CommandError(
                    f"{item.document.where()}: {item.kind.name} {item.value.name} is in namespace "
                    f"{item.value.namespace}, but -n says {choice.namespace}, so nothing was deleted",
                    2,
                )
        # A Subnet that a file only implies may serve other files too, so it goes only by name.
        return [reference(item) for item in items if not (item.kind is kinds.SUBNET and item.value.implied)], []
    found = targets(words, DELETED, usual=kinds.POD.plural)
    if any(found.values()) == matching:
        raise CommandError(
            "give names, or -l or --all, not both" if matching else f"say which {min(found)} to delete", 2
        )
    if not matching:
        references = []
        for plural, names in found.items():
            kind = _KINDS[plural]
            for own_namespace, name in names:
                references.append(Reference(kind.name, (own_namespace or namespace) if kind.namespaced else "", name))
        return references, []
    if others := found.keys() - {kind.plural for kind in (kinds.POD, *IPAM_KINDS)}:
        raise CommandError(f"-l and --all find pods, subnets and vlanpools; delete {min(others)} by name or by file", 2)
    if choice.namespace and (fleet_wide := [kind for kind in IPAM_KINDS if kind.plural in found]):
        problem = f"{fleet_wide[0].name}s are in no namespace, so nothing was deleted"
        raise CommandError(f"{problem}: delete them separately, without -n", 2)
    with usage():
        labels = parse_selector(choice.selector)
    scope = None if choice.all_namespaces else namespace
    return [], [Query(plural, names=(), namespace=scope, labels=labels) for plural in found]


async def _delete(
    nats: Endpoint,
    references: list[Reference],
    queries: list[Query],
    wait: float,
    output: Output,
    *,
    by_name: bool,
    must_exist: bool,
) -> int:
    """Deletes the objects and returns the exit status.

    Pods go first, since a Subnet cannot be deleted under their leases.
    """
    async with HubClient.at(nats) as hub:
        for query in queries:
            keys = dict.fromkeys((namespace, name) for _, namespace, name in await listed(hub, query))
            references += [Reference(_KINDS[query.plural].name, namespace, name) for namespace, name in keys]
        pods = [target for target in references if target.kind == kinds.POD.name]
        receipts = await hub.delete(pods)
        left = []
        if wait:
            with progress("deleted", len(pods)) as advance:
                left = await hub.wait([(pod.namespace, pod.name) for pod in pods], lambda _: False, wait, advance)
        others = (target for target in references if target.kind != kinds.POD.name)
        receipts += await hub.delete(sorted(others, key=lambda target: target.kind == kinds.NAMESPACE.name))
    if not references:
        complain("nothing matches")
    accepted = show_receipts(receipts, quiet=printers.as_data(output, {"objects": receipts}))
    for report in (entry.report for entry in left):
        complain(f"pod/{report.name} is still being deleted after {wait:g} s: {report.reason or 'no answer yet'}")
    missing = must_exist and any(receipt.result == "absent" for receipt in receipts)
    kept = by_name and any(receipt.result == "kept" for receipt in receipts)
    return 0 if accepted and not (left or missing or kept) else 1
