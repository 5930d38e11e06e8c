"""Works out the claim that stands for a pod's Multus annotation, from the definitions as they are now."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from moorline_model import names
from moorline_model.k8s.claims import ClaimSpec, ResourceClaim
from moorline_model.k8s.meta import Key, ObjectMeta, OwnerReference
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.pods import Pod
from moorline_model.multus.interfaces import network_name_of
from moorline_model.multus.managed_pods import MOST_NETWORKS, claim_spec, lacking_resources, selections_of
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Invalid, Verdict, blocked
from moorline_scheduling.cache.node_table import NodeTable, remember

_MOST_KEPT = 1024


class _Wanted(NamedTuple):
    spec: ClaimSpec
    definitions: list[NetworkAttachmentDefinition]


class NetworksClaims:
    def __init__(self, definitions: Mapping[Key, NetworkAttachmentDefinition], table: NodeTable) -> None:
        self.serve_host_local = False
        self._definitions = definitions
        self._table = table
        self._wanted: OrderedDict[Hashable, _Wanted | Verdict] = OrderedDict()

    def forget(self) -> None:
        """Drops what was worked out. Call it when a definition has changed."""
        self._wanted.clear()

    def claim_for(self, pod: Pod, existing: ResourceClaim | None) -> ResourceClaim | Verdict:
        """Returns the pod's claim, which has no UID if it is yet to be made.

        One that is allocated stays as it is. One that is left from a failed attempt is used only if it is up to date.
        """
        name = pod.networks_claim or ""
        if existing and not any(owner.uid == pod.uid for owner in existing.metadata.owner_references):
            return blocked(ReasonCode.CLAIM_IN_USE, name)
        if existing and (existing.status.allocation or existing.metadata.deletion_timestamp):
            return existing
        wanted = self._wanted_by(pod)
        if not isinstance(wanted, _Wanted):
            return wanted
        for resource in lacking_resources(pod.spec, wanted.definitions, self._table.resources()):
            return blocked(ReasonCode.RESOURCE_UNREQUESTED, resource)
        if existing and existing.spec == wanted.spec:
            return existing
        owner = OwnerReference(kind="Pod", name=pod.name, uid=pod.uid, controller=True, api_version="v1")
        return ResourceClaim(ObjectMeta(name, pod.namespace, owner_references=(owner,)), wanted.spec)

    def network_name(self, definition: Key) -> str:
        """Returns the `name` in a definition's config."""
        found = self._definitions.get(definition)
        return network_name_of(found) if found else definition[1]

    def _wanted_by(self, pod: Pod) -> _Wanted | Verdict:
        annotations = pod.metadata.annotations
        key = pod.namespace, annotations.get(names.MULTUS_NETWORKS), annotations.get(names.MULTUS_DEFAULT_NETWORK)
        if (wanted := self._wanted.get(key)) is None:
            try:
                wanted = self._work_out(pod)
            except ValueError as error:
                wanted = Invalid(str(error))
            remember(self._wanted, key, wanted, _MOST_KEPT)
        return wanted

    def _work_out(self, pod: Pod) -> _Wanted | Verdict:
        selections = selections_of(pod)
        if not 0 < len(selections) <= MOST_NETWORKS:
            raise ValueError(
                f"the annotation {names.MULTUS_NETWORKS} now names {len(selections)} networks, and this pod's "
                f"claim needs 1 to {MOST_NETWORKS}: replace the pod"
            )
        for selection in selections:
            if selection.definition not in self._definitions:
                return blocked(ReasonCode.DEFINITION_MISSING, selection.label)
        spec = claim_spec(pod, selections, self._definitions, serve_host_local=self.serve_host_local)
        return _Wanted(spec, [self._definitions[selection.definition] for selection in selections])
