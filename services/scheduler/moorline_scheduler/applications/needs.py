"""Says which clusters need a supporting object, and which objects have to be in a cluster before some pods."""

from collections.abc import Iterable, Mapping

from moorline_model.applications import objects
from moorline_model.applications.objects import Reference, application_of
from moorline_model.applications.records import Applied
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.codec import digest
from moorline_model.nested import dig
from moorline_scheduler.store.catalog import Catalog, labels_of

NETWORK_SOURCES = (*objects.CLAIM_SOURCES, objects.DEFINITION)


def clusters_needing(catalog: Catalog, reference: Reference) -> set[str]:
    record = catalog.records[reference]
    if record.deleting:
        return catalog.clusters_with(("outgoing", reference)).intersection(record.targets)
    naming = (catalog.records[user] for user in catalog.users_of(reference) if user.kind not in objects.WORKLOAD_KINDS)
    named_in = catalog.clusters_with(reference).union(*(other.targets for other in naming))
    clusters = named_in | _clusters_by_kind(
        catalog, reference, record, is_named=bool(named_in or catalog.users_of(reference))
    )
    # What a pod needs that was only found in its cluster is not known.
    if unknown_in := catalog.clusters_with(("unknown", reference.namespace)):
        clusters |= unknown_in.intersection(record.targets)
    return {cluster for cluster in clusters if _may_go_to(record, cluster)}


def _clusters_by_kind(catalog: Catalog, reference: Reference, record: Applied, *, is_named: bool) -> set[str]:
    namespace, application = reference.namespace, application_of(labels_of(record))
    if reference.kind in (objects.NAMESPACE, *objects.CLAIM_SOURCES):
        return set()
    if reference.kind in (objects.SECRET, objects.VOLUME_CLAIM):
        goes_along = not is_named and catalog.ties.is_together(namespace, application)
        return catalog.clusters_with(("member", namespace, application)) if goes_along else set()
    selector = dig(record.body, "spec", "selector") if reference.kind == objects.SERVICE else None
    with_labels = [catalog.clusters_with(("label", namespace, *label)) for label in (selector or {}).items()]
    if with_labels and (selected := set.intersection(*with_labels)):
        return selected
    if namespace and (reference.kind == objects.NETWORK_POLICY or not application):
        return catalog.clusters_with(("namespace", namespace))
    return catalog.clusters_with(("application", namespace, application))


def required_for(
    catalog: Catalog,
    named: Iterable[Reference],
    namespace: str,
    application: str,
    labels: Mapping[str, str],
    cluster: str,
) -> dict[Reference, Applied]:
    """Returns what has to be in the cluster before pods that name these objects, and have these labels, start."""
    found = catalog.with_what_they_name(named)
    for reference in catalog.supports_in(namespace):
        record = catalog.records[reference]
        if reference.kind == objects.SERVICE:
            selector = dig(record.body, "spec", "selector")
            is_required = bool(selector) and selector.items() <= labels.items()
        elif reference.kind in objects.BUILT_IN_KINDS:
            is_required = reference.kind == objects.NETWORK_POLICY
        else:
            is_required = application_of(labels_of(record)) == application
        if is_required and not record.deleting:
            found[reference] = record
    return {
        reference: record
        for reference, record in found.items()
        # A site may have its own StorageClass or the like, without letting the hub apply that kind.
        if (reference.namespace or reference.kind in objects.BUILT_IN_KINDS) and _may_go_to(record, cluster)
    }


def required_by(catalog: Catalog, spec: WorkloadSpec, cluster: str) -> dict[Reference, Applied]:
    namespace, labels = spec.reference.namespace, spec.pod.metadata.labels
    return required_for(catalog, spec.names, namespace, spec.application, labels, cluster)


def is_sent(record: Applied, cluster: str) -> bool:
    """Returns whether the cluster's order for a supporting object has its latest version."""
    share = record.shares.get(cluster)
    return share is not None and share.phase == "active" and share.generation == record.generation


def network_inputs(catalog: Catalog, workload: Reference) -> str:
    """Returns a digest of all that decides a workload's Traits."""
    spec = catalog.spec(workload)
    sources = catalog.with_what_they_name(named for named in spec.names if named.kind in NETWORK_SOURCES)
    return digest((spec.revision, sorted((reference, record.generation) for reference, record in sources.items())))


def is_inspected(catalog: Catalog, workload: Reference, record: Applied | None = None) -> bool:
    """Returns whether the hub knows that the workload's latest networks clash with nothing in another cluster."""
    traits = (record or catalog.records[workload]).traits
    return bool(traits and traits.inputs == network_inputs(catalog, workload))


def _may_go_to(record: Applied, cluster: str) -> bool:
    return not record.confined_to or cluster in record.confined_to
