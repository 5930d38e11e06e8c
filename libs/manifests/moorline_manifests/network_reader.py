"""Turns the files' Multus objects into claim templates, and declares the Subnets that the files only imply."""

import contextlib
from collections.abc import Callable
from typing import Any

from moorline_manifests import workloads
from moorline_manifests.contents import Manifests
from moorline_manifests.dialects import whereabouts
from moorline_manifests.dialects.conversion import POD_PATHS, Conversion, objection_to_use
from moorline_manifests.dialects.definitions import DEFINITION, Definition
from moorline_manifests.dialects.multus import SELECTORS, AnnotatedPod, Networks
from moorline_manifests.known_types import key_of, type_of
from moorline_manifests.yaml.documents import Document
from moorline_model import kinds, names
from moorline_model.applications.objects import WORKLOAD_KINDS
from moorline_model.codec import digest
from moorline_model.kinds import Kind
from moorline_model.multus.annotation import Selection
from moorline_model.nested import dig
from moorline_model.network.subnets import Subnet, merged


class NetworkReader:
    def __init__(
        self,
        result: Manifests,
        all_documents: list[Document],
        add: Callable[[Kind[Any], Document], None],
        *,
        checking: bool,
        converting: bool,
        for_hub: bool,
    ) -> None:
        """`add` checks and keeps an object that is made here, as if the files had it."""
        self._result = result
        self._documents = all_documents
        self._add = add
        self._checking = checking
        self._for_hub = for_hub
        self._implied: dict[str, tuple[Subnet, Document]] = {}
        self._networks = Networks(checking=checking, names_by_content=converting)
        self._conversion = Conversion(self._networks, all_documents) if converting else None

    def define(self) -> None:
        """Reads the definitions and what selects pods by them. It comes before any pod is translated."""
        for document in self._of(DEFINITION):
            self._define_network(document)
        for key, annotation in SELECTORS.items():
            for document in self._of(key):
                self._networks.add_selector(document, annotation)

    def finish(self) -> None:
        """Adds the Subnets that are implied or imported. It comes after all other objects."""
        if self._conversion:
            self._finish_definitions(self._conversion)
        self._declare_implied_subnets()
        for item in self._result.of(kinds.POD):
            if item.value.spec.node_name and item.value.metadata.annotations.get(names.MULTUS_NETWORKS):
                problem = "of what Multus gave to bound pods, only the addresses and MACs that they show are counted"
                item.document.report("notice", (), problem)
                break
        for document in self._of(whereabouts.POOL):
            with document.checking():
                subnet = whereabouts.reservation(document, [item.value for item in self._result.of(kinds.SUBNET)])
                self._add(kinds.SUBNET, document.part(kinds.SUBNET.body(subnet)))

    def _of(self, key: tuple[str, str]) -> list[Document]:
        return [document for document in self._documents if type_of(document) == key]

    def _define_network(self, document: Document) -> None:
        self._networks.unreadable.add(key_of(document))
        with document.checking():
            definition = Definition(document, checking=self._checking, for_hub=self._for_hub)
            self._networks.definitions[definition.key] = definition
            if not (self._conversion or definition.only_multus):
                self._add(kinds.TEMPLATE, definition.own_template(definition.key[1]))
                for subnet, source in definition.subnets(exclusive=False):
                    self.imply(subnet, source)

    def _finish_definitions(self, conversion: Conversion) -> None:
        """Adds the Subnets of what was converted, and keeps the definitions that are still needed."""
        kept = []
        for definition in self._networks.definitions.values():
            is_converted = definition.key in conversion.converted
            if conversion.is_unused(definition) and not objection_to_use(
                definition, Selection(definition.key, "net1", {})
            ):
                name = f"{definition.key[1][:200]}-{digest(definition.config)[:6]}"
                self._add(kinds.TEMPLATE, definition.own_template(name))
                is_converted = True
            for subnet, source in definition.subnets(exclusive=True) if is_converted else ():
                self.imply(subnet, source)
            if conversion.keeps(definition):
                kept.append(definition.document.data)
        self._result.plain[:0] = kept
        self._result.is_converted = conversion.is_complete

    def translate(self, document: Document, key: tuple[str, str]) -> None:
        """Outside a conversion, only the pods that are to be placed are translated."""
        conversion = self._conversion
        path = POD_PATHS.get(key)
        if conversion and key not in (DEFINITION, whereabouts.POOL):
            conversion.note_uses(document, path)
        pod = None if path is None else AnnotatedPod.at(document, path)
        is_to_be_placed = pod and key in (*workloads.KINDS, ("", "Pod")) and not pod.spec.get("nodeName")
        if pod and self._for_hub and key[1] in WORKLOAD_KINDS:
            is_to_be_placed = self._can_translate(pod)
        elif pod and key == ("apps", "DaemonSet") and not conversion:
            is_to_be_placed = self._knows_networks_of(pod)
        if not (pod and (conversion or is_to_be_placed)):
            return
        with document.checking(*pod.path):
            selections = pod.selections()
            if not conversion or (selections and conversion.admits(pod, selections)):
                for template in self._networks.translate(pod, selections):
                    self._add(kinds.TEMPLATE, template)

    def _can_translate(self, pod: AnnotatedPod) -> bool:
        """A workload may use a cluster's own definitions, in a namespace that is managed there."""
        with pod.document.checking(*pod.path):
            if missing := self._networks.lacking_for(pod, pod.selections()):
                problem = f"{missing} is not in the files, so the workload runs only where its namespace is managed"
                pod.document.report("notice", pod.source, problem)
                return False
        return True

    def _knows_networks_of(self, daemon: AnnotatedPod) -> bool:
        """A DaemonSet is often from a cluster's dump, which need not have its definitions."""
        with contextlib.suppress(ValueError):
            definitions = (self._networks.definitions.get(selection.definition) for selection in daemon.selections())
            if all(definition and not definition.only_multus for definition in definitions):
                return True
        daemon.document.report("notice", (), "not counting this DaemonSet's networks, which the files do not define")
        return False

    def imply(self, subnet: Subnet, source: Document) -> None:
        """Records an implied Subnet. One CIDR on several nodes is one subnet, which reaches them all."""
        if subnet.name in self._implied:
            earlier = self._implied[subnet.name][0]
            if earlier.spec.range_end != subnet.spec.range_end:
                source.warn((), f"{subnet.spec.cidr} is declared with different counts; using the smallest")
            larger, smaller = sorted((earlier, subnet), key=lambda declaration: -declaration.usable().size)
            subnet = merged(larger, smaller)
        self._implied[subnet.name] = subnet, source

    def _declare_implied_subnets(self) -> None:
        declared = [item.value for item in self._result.of(kinds.SUBNET)]
        for subnet, source in self._implied.values():
            if any(other.name == subnet.name for other in declared) and _shows_subnet(source):
                continue
            overridden = any(other.overrides(subnet) for other in declared)
            remainder = subnet.gateway_only() if overridden else subnet
            if remainder:
                self._add(
                    kinds.SUBNET, source.made(kinds.SUBNET.body(remainder), {("spec",): (), ("spec", "cidr"): ()})
                )


def _shows_subnet(document: Document) -> bool:
    """Returns whether the document is the ResourceSlice in which an agent shows a Subnet."""
    return bool(dig(document.data, "metadata", "annotations", names.SUBNET_SPEC))
