"""Decides what `moorline convert` leaves on Multus: each pod that would behave differently, and what it needs."""

import re
from collections.abc import Iterator

from moorline_manifests import rollouts
from moorline_manifests.dialects.definitions import NO_MASTER, Definition
from moorline_manifests.dialects.multus import AnnotatedPod, Networks
from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.codec import Json, encode
from moorline_model.k8s.gangs import GANG_KEYS
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import INLINE_DISKS
from moorline_model.multus import configs
from moorline_model.multus.annotation import IPAM_CLAIM, Selection
from moorline_model.multus.interfaces import objection_to
from moorline_model.nested import dig, mappings
from moorline_model.network import cni

_TEMPLATE = ("spec", "template")
POD_PATHS: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): _TEMPLATE,
    **{("apps", kind): _TEMPLATE for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")},
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}
"""Where Kubernetes' own kinds have a pod. A custom resource's schema may drop the fields that claims need."""


class Conversion:
    def __init__(self, networks: Networks, documents: list[Document]) -> None:
        self.is_complete = True
        self.converted: set[Key] = set()
        """The definitions of which a use has become a claim."""
        self._networks = networks
        self._documents = documents
        self._needed: set[Key] = set()

    def admits(self, pod: AnnotatedPod, selections: list[Selection]) -> bool:
        """Returns whether the pod is to be converted, and reports why if it is not."""
        keys = {selection.definition for selection in selections}
        if pod.spec.get("nodeName") and dig(pod.document.data, *pod.path, "metadata", "uid"):  # it is running
            self._needed |= keys
            return False
        if obstacle := next(self._obstacles(pod, selections), None):
            self._leave(pod.document, obstacle)
            self._needed |= keys
            return False
        for caution in self._cautions(pod, selections):
            pod.document.warn((), caution)
        self.converted |= keys
        return True

    def note_uses(self, document: Document, pod_path: tuple[str, ...] | None) -> None:
        """Keeps the definitions that a document names in any other way than by a pod's networks annotation."""
        data = document.data
        if pod_path is not None:
            if name := dig(data, *pod_path, "metadata", "annotations", names.MULTUS_DEFAULT_NETWORK):
                document.warn((), f"not carried over, so it still needs Multus: {names.MULTUS_DEFAULT_NETWORK}")
                self._needed |= self._named_in(name)
        elif named := self._named_in(_foreign_parts(data)):
            self._needed |= named
            if names.MULTUS_NETWORKS in encode(data).decode():
                self._leave(document, f"Moorline does not know which fields a {data['kind']} passes on to its pods")
            else:
                listed = ", ".join(sorted(name for _, name in named))
                document.report("notice", (), f"keeping NetworkAttachmentDefinition {listed}, which this names")

    def keeps(self, definition: Definition) -> bool:
        """One that no converted pod used may be for something that is not in the files."""
        return definition.key in self._needed or definition.key not in self.converted

    def is_unused(self, definition: Definition) -> bool:
        return definition.key not in self._needed and definition.key not in self.converted

    def _leave(self, document: Document, reason: str) -> None:
        self.is_complete = False
        document.warn((), f"leaving {document.origin.subject} on Multus, with its definitions: {reason}")

    def _named_in(self, value: object) -> set[Key]:
        words = set(re.findall(r"[a-z0-9.-]+", encode(value).decode().replace("\\n", " ")))
        return {key for key in self._networks.definitions if key[1] in words}

    def _obstacles(self, pod: AnnotatedPod, selections: list[Selection]) -> Iterator[str]:
        if scheduler := pod.other_scheduler:
            yield f"with claims it would leave the scheduler {scheduler}, and so its queues and gang rules"
        if pod.annotations.get(names.MULTUS_DEFAULT_NETWORK):
            yield f"no claim can stand for {names.MULTUS_DEFAULT_NETWORK}"
        if lost_selector := self._networks.lost_selector(selections):
            yield f"{lost_selector}: run it unconverted in a managed namespace"
        for selection in selections:
            if (definition := self._networks.definitions.get(selection.definition)) is None:
                yield f"NetworkAttachmentDefinition {selection.label} is not in the files"
            elif objection := objection_to_use(definition, selection):
                yield f"{selection.label}: {objection}"
        if _runs_several(pod.document.data) and (fixed := next(self._fixed_values(selections), None)):
            yield f"only one of its pods could have {fixed}"
        if f"{names.MULTUS_NETWORKS}'" in encode(pod.spec).decode():
            yield "its containers read the annotation through the downward API"
        for field in (field for _, volume in mappings(pod.spec.get("volumes")) for field in volume):
            if field in INLINE_DISKS.values():
                yield f"Moorline does not schedule a pod with an inline {field} volume"
        for key in sorted(GANG_KEYS.intersection((*pod.annotations, *_labels(pod)))):
            yield f"Moorline does not schedule a gang, which {key} asks for"

    def _cautions(self, pod: AnnotatedPod, selections: list[Selection]) -> Iterator[str]:
        """Yields what may keep a converted pod waiting, depending on the cluster."""
        fixed = next(self._fixed_values(selections), None)
        if fixed and (caution := rollouts.caution(pod.document.data, fixed, self._documents)):
            yield caution

    def _fixed_values(self, selections: list[Selection]) -> Iterator[str]:
        """Yields the fixed addresses and MACs. Call it only for uses to which there is no objection."""
        for selection in selections:
            config, _ = configs.with_selection(self._networks.definitions[selection.definition].config, selection)
            interface = cni.parse_parameters({"config": config})
            yield from (use.label for use in interface.fixed_uses(interface.segment))


def objection_to_use(definition: Definition, selection: Selection) -> str:
    """Says why no claim would give what Multus gives for this use of the definition. It is empty if one would."""
    if definition.only_multus or definition.lacks_master:
        return definition.only_multus or NO_MASTER
    if IPAM_CLAIM in selection.settings:
        return "it names an IPAMClaim, which only the annotation can do"
    try:
        config, _ = configs.with_selection(definition.config, selection)
    except ValueError as error:
        return str(error)
    return objection_to(config, selection.interface)


def _labels(pod: AnnotatedPod) -> Json:
    labels = dig(pod.document.data, *pod.path, "metadata", "labels")
    return labels if isinstance(labels, dict) else {}


def _runs_several(workload: Json) -> bool:
    counts = (dig(workload, "spec", key) for key in ("replicas", "parallelism"))
    return workload["kind"] == "DaemonSet" or any(isinstance(count, int) and count > 1 for count in counts)


def _foreign_parts(data: Json) -> list[object]:
    """Returns what another program reads: a custom resource, another DRA driver's configs, or a ConfigMap's pod."""
    group = data["apiVersion"].rpartition("/")[0]
    if group == "resource.k8s.io":
        sections = (dig(data, "spec", *path, "config") for path in ((), ("devices",), ("spec", "devices")))
        opaque = (config.get("opaque") for section in sections for _, config in mappings(section))
        return [dig(one, "parameters") for one in opaque if dig(one, "driver") != names.DRIVER]
    if names.MULTUS_NETWORKS in str(data.get("data")):
        return [data["data"]]
    is_custom = "." in group and not group.endswith((".k8s.io", "moorline.dev"))
    return [data.get("spec"), dig(data, "metadata", "annotations")] if is_custom else []
