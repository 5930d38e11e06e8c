"""Tells Moorline's objects from others of the same name, and takes back the fields that were added by hand."""

import functools

from moorline_agent.applications.bodies import serves_annotation
from moorline_agent.cluster import Cluster
from moorline_kube.client import FIELD_MANAGER
from moorline_model import kinds, names
from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject, Reference, guarded_labels
from moorline_model.codec import Json, convert
from moorline_model.nested import dig

_RESTARTS = "kubectl-rollout"
"""Undoing its annotation would only restart the pods once more."""


def is_ours(live: LiveObject) -> bool:
    return names.APPLIED in live.metadata.labels or any(map(_is_our_entry, live.metadata.managed_fields))


def objection_to(cluster: Cluster, reference: Reference, body: Json | None, theirs: LiveObject) -> str | None:
    """Says why another's object cannot stand in for the submitted one of its name. It is never touched either way."""
    taken = f"cluster {cluster.name} has a {reference} that is not Moorline's"
    if body is not None and reference.kind == objects.NAMESPACE:
        wanted = guarded_labels(body["metadata"].get("labels", {}))
        lacking = sorted(f"{key}={value}" for key, value in wanted.items() - theirs.metadata.labels.items())
        return f"{taken}, and lacks the label {lacking[0]}" if lacking else None
    if not reference.namespace or (reference.kind, reference.name) == (objects.ACCOUNT, "default"):
        return None
    if body is not None and reference.kind == objects.DEFINITION:
        is_used = serves_annotation(cluster, cluster.informer.of(kinds.NAMESPACE).get(("", reference.namespace)))
        return taken if is_used and body.get("spec") != theirs.spec else None
    return None if body is not None and asks_the_same(reference, body, theirs) else taken


def asks_the_same(reference: Reference, body: Json, live: LiveObject) -> bool:
    """Returns whether both are claims or claim templates, with equal specs."""
    if reference.kind not in (objects.TEMPLATE, objects.CLAIM):
        return False
    kind = kinds.BY_NAME[reference.kind].type
    return bool(convert({"spec": body["spec"]}, kind) == convert({"spec": live.spec}, kind))


def with_kubectl_fields(live: LiveObject) -> list[Json] | None:
    """Returns `managedFields` in which Moorline has what kubectl has set, or None if kubectl has set nothing.

    Server-side apply removes only its own manager's fields, so this lets the next apply remove those.
    """
    entries = live.metadata.managed_fields
    by_hand = [entry for entry in entries if _is_by_hand(entry)]
    ours = next(filter(_is_our_entry, entries), None)
    if not (by_hand and ours):
        return None
    fields = functools.reduce(_union, (entry.get("fieldsV1", {}) for entry in (ours, *by_hand)))
    return [ours | {"fieldsV1": fields}, *(entry for entry in entries if entry is not ours and entry not in by_hand)]


def _is_our_entry(entry: Json) -> bool:
    return (entry.get("manager"), entry.get("operation")) == (FIELD_MANAGER, "Apply")


def _is_by_hand(entry: Json) -> bool:
    manager = dig(entry, "manager") or ""
    return manager.startswith("kubectl") and manager != _RESTARTS and not entry.get("subresource")


def _union(one: Json, other: Json) -> Json:
    return one | {key: _union(one.get(key, {}), fields) for key, fields in other.items()}
