"""Checks unbound pods: what they name, and what the engine would refuse.

The engine stops at its first refusal, so it is shown each doubtful field alone, on a pod that has nothing else.
"""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from moorline_manifests import rollouts
from moorline_manifests.checks.claims import BARE_POD, Interfaces
from moorline_manifests.contents import Item, Manifests
from moorline_manifests.yaml.documents import Document
from moorline_model import kinds, names
from moorline_model.applications.workloads import PLACEMENT_ANNOTATIONS
from moorline_model.field_errors import FieldPath, suggestion
from moorline_model.k8s.disruption import PriorityClass
from moorline_model.k8s.gangs import GANG_KEYS
from moorline_model.k8s.meta import ObjectMeta
from moorline_model.k8s.pods import Pod, Volume
from moorline_model.nested import dig, mappings
from moorline_model.network.cni import Interface
from moorline_model.network.config_rules import clash_among, lacks_addresses
from moorline_model.network.rollouts import held_alone
from moorline_model.reasons.verdicts import Invalid
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate
from moorline_scheduling.resolved_pod import ResolvedPod

_OUR_PREFIX = "moorline.dev/"
_OUR_KEYS = {
    "annotations": {
        *PLACEMENT_ANNOTATIONS,
        names.POD_OF,
        *(names.WORKLOAD, names.INTERFACES, names.OWN_IPAM, names.FENCE, names.KEEP_ADDRESSES),
    },
    "labels": {names.CLUSTER_LABEL, names.APPLICATION},
}
_TARGET = f"{names.POLARIS}geo-location.target-location"
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_Source = tuple[str, str, str]
"""A claim's or template's kind, namespace and name."""


class PodChecker:
    def __init__(self, manifests: Manifests, states: list[ClusterState], claims: Mapping[_Source, Interfaces]) -> None:
        self._states = states
        self._claims = claims
        self._volume_claims = {item.value.key for item in manifests.of(kinds.VOLUME_CLAIM)}
        self._priorities = {policy.name for policy in manifests.policies if isinstance(policy, PriorityClass)}
        self._namespaces = [item.document for item in manifests.of(kinds.NAMESPACE)]
        self._users: dict[_Source, str] = {}

    def check(self, item: Item) -> None:
        pod = item.value
        document = item.document
        self._check_metadata(document, pod.metadata)
        self._check_rollout(document, self._check_claims(document, pod))
        self._check_container_claims(document, pod)
        self._check_references(document, pod)
        for path, probe in _probes(pod):
            verdicts = (evaluate(state, ResolvedPod(probe), among=[]) for state in self._states)
            invalid = next((verdict for verdict in verdicts if isinstance(verdict, Invalid)), None)
            if invalid:
                document.error(path, invalid.reason)

    def _check_metadata(self, document: Document, metadata: ObjectMeta) -> None:
        for section, known in _OUR_KEYS.items():
            for key in getattr(metadata, section):
                if key.startswith(_OUR_PREFIX) and key not in known:
                    document.error(
                        ("metadata", section, key), f"not one of Moorline's {section}{suggestion(key, known)}"
                    )
        if metadata.annotations.get(names.KEEP_ADDRESSES, "true").lower() not in ("true", "false"):
            document.error(("metadata", "annotations", names.KEEP_ADDRESSES), "expected true or false")
        for key, value in metadata.labels.items():
            if not _LABEL_VALUE.fullmatch(value):
                problem = f"Kubernetes refuses the value {value!r}: use up to 63 letters, digits and inner -_."
                document.error(("metadata", "labels", key), problem)

    def _check_rollout(self, document: Document, interfaces: list[Interface]) -> None:
        held = next(held_alone(interfaces), None)
        if held and (caution := rollouts.caution(document.origin.data, held, self._namespaces)):
            Document(document.origin.data, document.origin).warn(("spec", "strategy"), caution)

    def _check_claims(self, document: Document, pod: Pod) -> list[Interface]:
        """Returns the interfaces that the pod is certain to have."""
        entries: set[str] = set()
        used_by: dict[str, str] = {}
        interface_count = 0
        certain: list[Interface] = []
        for index, entry in enumerate(pod.spec.resource_claims):
            path: FieldPath = ("spec", "resourceClaims", index)
            if document.is_spoiled(*path):
                continue
            if entry.name in entries:
                document.error((*path, "name"), f"{entry.name!r} is the name of an earlier entry too")
            entries.add(entry.name)
            if bool(entry.resource_claim_name) == bool(entry.resource_claim_template_name):
                document.error(path, "needs one of resourceClaimName and resourceClaimTemplateName")
                continue
            kind = kinds.CLAIM.name if entry.resource_claim_name else kinds.TEMPLATE.name
            name = entry.resource_claim_name or entry.resource_claim_template_name or ""
            path = (*path, "resourceClaimName" if entry.resource_claim_name else "resourceClaimTemplateName")
            source = (kind, pod.namespace, name)
            if source not in self._claims:
                document.warn(path, self._describe_missing(source))
                continue
            interfaces = self._claims[source]
            interface_count += interfaces.number
            user = self._users.get(source)
            if kind == kinds.CLAIM.name and interfaces.number and self._users.setdefault(source, pod.name) != pod.name:
                document.warn(path, f"a claim with an interface serves one pod, and {user} names it: use a template")
            if user == pod.name:
                continue
            earlier_clash = clash_among(certain)
            certain += interfaces.certain
            for problem in (*map(lacks_addresses, interfaces.certain), None if earlier_clash else clash_among(certain)):
                if problem:
                    document.error(path, problem)
            for resource in sorted(interfaces.taken):
                if used_by.setdefault(resource, entry.name) != entry.name:
                    document.error(path, f"{resource} is already used by {used_by[resource]!r}")
        if interface_count and pod.spec.host_network:
            document.error(("spec", "hostNetwork"), "a hostNetwork pod cannot have interfaces of its own")
        return certain

    def _describe_missing(self, source: _Source) -> str:
        kind, namespace, name = source
        hint = suggestion(name, (other[2] for other in self._claims if other[:2] == (kind, namespace)), 0.7)
        for other_kind, other_namespace, other_name in self._claims:
            if other_name == name:
                hint = f"; they have a {other_kind} of that name in namespace {other_namespace}"
        return f"{kind} {namespace}/{name} is not in the files, so it must be in the fleet{hint}"

    def _check_container_claims(self, document: Document, pod: Pod) -> None:
        if document.is_spoiled("spec", "resourceClaims"):
            return
        entries = [entry.name for entry in pod.spec.resource_claims]
        for section in ("initContainers", "containers"):
            for index, container in mappings(dig(document.data, "spec", section)):
                for number, claim in mappings(dig(container, "resources", "claims")):
                    name = str(claim.get("name"))
                    if name not in entries:
                        problem = f"the pod's resourceClaims have no {name!r}{suggestion(name, entries)}"
                        document.error(("spec", section, index, "resources", "claims", number), problem)

    def _check_references(self, document: Document, pod: Pod) -> None:
        for index, volume in enumerate(pod.spec.volumes):
            claim = volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else ""
            if claim and (pod.namespace, claim) not in self._volume_claims and claim != f"{volume.name}-{pod.name}":
                problem = f"PersistentVolumeClaim {claim} is not in the files, so it must be in the cluster"
                document.warn(("spec", "volumes", index, "persistentVolumeClaim", "claimName"), problem)
        name = pod.spec.priority_class_name
        if name and name not in self._priorities and not name.startswith("system-"):
            problem = f"PriorityClass {name} is not in the files, so it must be in the cluster"
            document.warn(("spec", "priorityClassName"), problem + suggestion(name, self._priorities))


def _probes(pod: Pod) -> Iterator[tuple[FieldPath, Pod]]:
    """Yields the path of each field that the engine might refuse, with a pod that has only that field."""
    bare = Pod(ObjectMeta(pod.name, pod.namespace, uid="pod"), spec=BARE_POD)
    spec = pod.spec
    for section in _OUR_KEYS:
        for key, value in getattr(pod.metadata, section).items():
            if key.startswith((_OUR_PREFIX, names.POLARIS)) or key in GANG_KEYS:
                metadata = replace(bare.metadata, annotations={_TARGET: "0_0"})  # a distance counts only with a target
                metadata = replace(metadata, **{section: getattr(metadata, section) | {key: value}})
                yield ("metadata", section, key), replace(bare, metadata=metadata)
    if spec.workload_ref is not None:
        yield ("spec", "workloadRef"), replace(bare, spec=replace(BARE_POD, workload_ref=spec.workload_ref))
    if spec.scheduling_group is not None:
        yield ("spec", "schedulingGroup"), replace(bare, spec=replace(BARE_POD, scheduling_group=spec.scheduling_group))
    for index, volume in enumerate(spec.volumes):
        if volume != Volume(volume.name):
            yield ("spec", "volumes", index), replace(bare, spec=replace(BARE_POD, volumes=(volume,)))
