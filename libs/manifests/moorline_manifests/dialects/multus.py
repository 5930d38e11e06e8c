"""Translates the Multus annotation of a pod or a pod template into claims, from the definitions in the files."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from moorline_manifests.dialects.definitions import CONFIG, Definition
from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.codec import Json, digest
from moorline_model.field_errors import Faults, FieldPath, at
from moorline_model.k8s.meta import Key, comma_list
from moorline_model.multus import configs
from moorline_model.multus.annotation import Selection, selections_in
from moorline_model.multus.interfaces import counted_only
from moorline_model.multus.managed_pods import DEFAULT_SCHEDULER
from moorline_model.nested import dig, mappings
from moorline_model.network.whereabouts import typed

ANNOTATION = ("metadata", "annotations", names.MULTUS_NETWORKS)
SELECTORS = {
    ("k8s.cni.cncf.io", "MultiNetworkPolicy"): "k8s.v1.cni.cncf.io/policy-for",
    ("", "Service"): "k8s.v1.cni.cncf.io/service-network",
}
"""The kinds that find pods by the definitions that those use, each with the annotation that names the definitions."""


class AnnotatedPod(NamedTuple):
    """A pod or pod template with the annotation, at `path` in its document."""

    document: Document
    path: tuple[str, ...]
    annotations: Json
    spec: Json

    @staticmethod
    def at(document: Document, path: tuple[str, ...]) -> "AnnotatedPod | None":
        """Returns None if Multus would read no annotation there. The runtime does not call it for `hostNetwork`."""
        annotations, spec = (dig(document.data, *path, *keys) for keys in (ANNOTATION[:2], ("spec",)))
        if dig(annotations, names.MULTUS_NETWORKS) is None or not isinstance(spec, dict) or spec.get("hostNetwork"):
            return None
        return AnnotatedPod(document, path, annotations, spec)

    @property
    def source(self) -> FieldPath:
        return *self.path, *ANNOTATION

    @property
    def written_namespace(self) -> str | None:
        return str(dig(self.document.data, "metadata", "namespace") or "") or None

    @property
    def other_scheduler(self) -> str | None:
        name = self.spec.get("schedulerName")
        return None if name in (None, "", DEFAULT_SCHEDULER, names.SCHEDULER) else str(name)

    def selections(self) -> list[Selection]:
        """Raises FieldError, with a path from the pod on."""
        with at(*ANNOTATION):
            if not isinstance(text := self.annotations[names.MULTUS_NETWORKS], str):
                raise ValueError("expected text; put a JSON list in quotes")
            namespace = self.written_namespace or "default"
            return selections_in(text, namespace, lambda _, note: self.document.warn(self.source, note))


class Networks:
    def __init__(self, *, checking: bool, names_by_content: bool) -> None:
        """With `names_by_content`, no template is named like its definition.

        A template cannot be changed. So in a chart, each config needs a name of its own, or an upgrade fails.
        """
        self.definitions: dict[Key, Definition] = {}
        self.unreadable: set[Key] = set()
        self._selectors: dict[Key, str] = {}
        self._checking = checking
        self._names_by_content = names_by_content

    def add_selector(self, document: Document, annotation: str) -> None:
        """Notes the definitions that one of the SELECTORS is for."""
        metadata = document.data.get("metadata")
        for item in comma_list(str(dig(metadata, "annotations", annotation) or "")):
            namespace, _, name = item.rpartition("/")
            self._selectors[namespace or str(dig(metadata, "namespace") or "default"), name] = document.origin.subject

    def lost_selector(self, selections: list[Selection]) -> str | None:
        """Says which of the SELECTORS would no longer find a pod without its annotation."""
        selectors = (self._selectors.get(selection.definition) for selection in selections)
        selector = next(filter(None, selectors), None)
        return selector and f"{selector} finds pods by their annotation, so it would not apply to one with claims"

    def lacking_for(self, pod: AnnotatedPod, selections: list[Selection]) -> str | None:
        """Returns a definition that the files lack, and without which the pod's claims cannot be written."""
        is_numbered = _is_numbered(pod, selections)
        for selection in selections:
            is_known = selection.definition in self.definitions or selection.definition in self.unreadable
            if not (is_known or (is_numbered and _is_plain_and_at_home(pod, selection))):
                return f"NetworkAttachmentDefinition {selection.label}"
        return None

    def translate(self, pod: AnnotatedPod, selections: list[Selection]) -> Iterator[Document]:
        """Replaces the annotation with claims, and yields the templates that the definitions alone do not give.

        Raises FieldError, with a path from the pod on.
        """
        del pod.annotations[names.MULTUS_NETWORKS]
        with at("spec"):
            claims = pod.spec["resourceClaims"] = typed(pod.spec, "resourceClaims", list) or []
        _drop_networks_claim(pod.spec)
        is_numbered = _is_numbered(pod, selections)
        with at(*ANNOTATION), Faults() as faults:
            for number, selection in enumerate(selections, start=1):
                if self._is_left_out(selection):
                    continue
                with faults.at():
                    template = self._template_for(pod, selection, is_numbered=is_numbered)
                    name = template.data["metadata"]["name"] if template else selection.definition[1]
                    entry: FieldPath = (*pod.path, "spec", "resourceClaims", len(claims))
                    pod.document.blame({entry: pod.source, (*entry, "resourceClaimTemplateName"): pod.source})
                    claims.append({"name": f"multus-{number}", "resourceClaimTemplateName": name})
                    yield from filter(None, [template])
        definitions = filter(None, (self.definitions.get(selection.definition) for selection in selections))
        _request(pod.spec, Counter(one.resource_name for one in definitions if one.resource_name))
        if scheduler := pod.other_scheduler:
            problem = f"with claims, the pod leaves the scheduler {scheduler}, and so its queues and gang rules"
            pod.document.warn((*pod.path, "spec", "schedulerName"), problem)
        if lost_selector := self.lost_selector(selections):
            pod.document.warn(pod.source, lost_selector)
        pod.spec["schedulerName"] = names.SCHEDULER

    def _is_left_out(self, selection: Selection) -> bool:
        """A faulty definition's errors are reported once, where it is defined."""
        definition = self.definitions.get(selection.definition)
        return definition.is_faulty if definition else selection.definition in self.unreadable

    def _template_for(self, pod: AnnotatedPod, selection: Selection, *, is_numbered: bool) -> Document | None:
        """Returns None if the pod can use the definition's own template. Raises ValueError."""
        definition = self.definitions.get(selection.definition)
        is_plain = is_numbered and _is_plain_and_at_home(pod, selection)
        if is_plain and not self._names_by_content and not (definition and definition.only_multus):
            return None
        if definition is None:
            raise ValueError(f"this use of {selection.label} needs its NetworkAttachmentDefinition in the files")
        config, unread = configs.with_selection(definition.config, selection)
        if definition.only_multus and self._checking:
            raise ValueError(f"{selection.label} needs Multus and a managed namespace: {definition.only_multus}")
        if definition.only_multus:
            config = counted_only(config, selection, definition.only_multus)["config"]
        elif unread:
            problem = f"no plugin of {selection.label} reads {', '.join(unread)}, under Multus either"
            pod.document.warn(pod.source, problem)
        interface = None if is_numbered else selection.interface
        content = digest((definition.key, pod.written_namespace, interface, config))
        body = definition.template(pod.written_namespace, f"{definition.key[1][:200]}-{content[:6]}", config, interface)
        if definition.is_unusable:
            pod.document.spoil(pod.source)
        return pod.document.made(body, {(): pod.source, CONFIG[:-1]: pod.source})


def _is_numbered(pod: AnnotatedPod, selections: list[Selection]) -> bool:
    """Moorline numbers unnamed interfaces as Multus does, unless some have names."""
    has_names = any(one.interface != f"net{number}" for number, one in enumerate(selections, start=1))
    return not (pod.spec.get("resourceClaims") or has_names)


def _is_plain_and_at_home(pod: AnnotatedPod, selection: Selection) -> bool:
    return not selection.settings and selection.definition[0] == (pod.written_namespace or "default")


def _drop_networks_claim(spec: Json) -> None:
    """Takes out what the webhook has added, from a pod that was read from a managed namespace."""
    containers = (one for key in ("initContainers", "containers") for _, one in mappings(spec.get(key)))
    for entries in (spec["resourceClaims"], *(dig(container, "resources", "claims") for container in containers)):
        if isinstance(entries, list):
            entries[:] = (entry for entry in entries if dig(entry, "name") != names.NETWORKS_ENTRY)


def _request(spec: Json, uses: Counter[str]) -> None:
    """Adds each resource that no container names to the first, as the network-resources-injector does."""
    containers = [container for _, container in mappings(spec.get("containers"))]
    sections = [dig(container, "resources", key) for container in containers for key in ("requests", "limits")]
    if not containers or not all(isinstance(section, dict | None) for section in sections):
        return
    lacking = {name: str(count) for name, count in uses.items() if not any(name in (one or ()) for one in sections)}
    if lacking and isinstance(resources := containers[0].setdefault("resources", {}), dict):
        for key in ("requests", "limits"):
            resources[key] = resources.get(key, {}) | lacking
