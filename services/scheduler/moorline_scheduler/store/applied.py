"""What users do to the record of an applied object, and how each write stamps its shares, as pure functions."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorline_common.errors import Rejected
from moorline_model.applications import objects
from moorline_model.applications.records import Applied, Share, Version
from moorline_model.applications.workloads import WorkloadSpec, without_placement
from moorline_model.nested import dig

_IMMUTABLE = {
    objects.DEPLOYMENT: ("selector",),
    objects.DAEMON_SET: ("selector",),
    objects.STATEFUL_SET: ("selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy"),
    objects.JOB: ("selector", "completionMode", "completions", "podFailurePolicy", "successPolicy"),
    objects.VOLUME_CLAIM: ("accessModes", "storageClassName", "volumeMode"),
}
"""The fields of `spec` that an API server would refuse to change."""


def applied(old: Applied | None, version: Version, batch_size: int) -> Applied:
    """Returns the record after its object was applied. Raises Rejected if Kubernetes would refuse the change."""
    if old and not old.deleting and replace(version, generation=old.generation) == old.version:
        return old
    version = replace(version, generation=max(version.generation, old.generation + 1 if old else 0))
    if old is None or old.deleting:
        fresh = with_version(Applied({}, created=version.generation, batch_size=batch_size), version)
        return replace(fresh, shares=old.shares, serial=old.serial) if old else fresh
    if old.targets and (field := next(_immutable_changes(old, version), None)):
        raise Rejected(f"{field} cannot be changed: delete the object first")
    return superseded(old, version)


def superseded(old: Applied, version: Version) -> Applied:
    """Returns the record with a later version. It keeps the earlier one while clusters run its pod template."""
    rolls = bool(old.targets) and revision_of(old) != revision_of(version)
    return replace(with_version(old, version), previous=old.previous or (old.version if rolls else None), verdict=None)


def with_version(record: Applied, version: Version) -> Applied:
    return replace(
        record,
        body=version.body,
        generation=version.generation,
        translated=version.translated,
        confined_to=version.confined_to,
    )


def deleted(record: Applied, now: int) -> Applied | None:
    """A workload leaves its clusters at once. A supporting object stays while a rollout's older pods need it."""
    if record.deleting:
        return record
    marked = replace(record, deleting=True, generation=max(now, record.generation + 1), verdict=None)
    if record.reference.kind in objects.WORKLOAD_KINDS:
        marked = replace(marked, shares=all_removed(record.shares))
    return stamped(record, marked, marked.generation)


def all_removed(shares: dict[str, Share]) -> dict[str, Share]:
    sent = ((cluster, share) for cluster, share in shares.items() if share.phase != "waiting")
    return {cluster: replace(removed(share), is_deleted=True) for cluster, share in sent}


def removed(share: Share) -> Share:
    return replace(share, is_wanted=False, target=0, replicas=0, phase="removing", is_rolling=False)


def stamped(old: Applied, new: Applied, now: int) -> Applied | None:
    """Returns the record to store, with a new serial for each share whose order has changed."""
    if new.deleting and not new.shares:
        return None
    serial = max(now, old.serial + 1, new.serial + 1)
    changed = {
        cluster: replace(share, serial=serial, since=share.since or serial)
        for cluster, share in new.shares.items()
        if cluster not in old.shares or _ordered(share) != _ordered(old.shares[cluster])
    }
    return replace(new, shares=new.shares | changed, serial=serial) if changed else new


def revision_of(version: Version) -> str:
    is_workload = objects.reference_of(version.body).kind in objects.WORKLOAD_KINDS
    return WorkloadSpec(version.body, version.translated).revision if is_workload else ""


def _ordered(share: Share) -> Share:
    """Returns the share without what only the hub acts on."""
    return replace(share, is_rolling=False, ended="", ended_at=0, is_abandoned=False)


def _immutable_changes(old: Applied, new: Version) -> Iterator[str]:
    kind = old.reference.kind
    for key in _IMMUTABLE.get(kind, ()):
        if dig(old.body, "spec", key) != dig(new.body, "spec", key):
            yield f"spec.{key}"
    if kind == objects.JOB:
        before, after = (without_placement(one.translated or one.body["spec"]["template"]) for one in (old, new))
        yield from ["spec.template"] if before != after else ()
    if kind in (objects.CONFIG_MAP, objects.SECRET):
        frozen = ("immutable", "data", "binaryData") if old.body.get("immutable") else ()
        yield from (key for key in (*frozen, "type") if old.body.get(key) != new.body.get(key))
