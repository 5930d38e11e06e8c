"""Multus's and whereabouts' objects, and the installation of their stand-ins on a test node."""

import json
import shlex
import sys
from pathlib import Path

from moorline_model import kinds, names
from tests.support import objects as o
from tests.support.waiting import until

STAND_INS = Path(__file__).with_name("stand_ins")
_TEXT = {"type": "string"}
_ENTRY = {
    "type": "object",
    "required": ["id", "podref"],
    "properties": dict.fromkeys(("id", "podref", "ifname"), _TEXT),
}
_SPECS = {
    kinds.DEFINITION: {"properties": {"config": _TEXT}},
    kinds.IP_POOL: {
        "required": ["allocations", "range"],
        "properties": {"range": _TEXT, "allocations": {"type": "object", "additionalProperties": _ENTRY}},
    },
    kinds.IP_RESERVATION: {
        "required": ["podref"],
        "properties": dict.fromkeys(("containerid", "podref", "ifname"), _TEXT),
    },
}


def definition(name, config, **metadata):
    return o.make(
        kinds.DEFINITION.api_version, kinds.DEFINITION.name, name, **metadata, spec={"config": json.dumps(config)}
    )


def annotation(networks):
    return {names.MULTUS_NETWORKS: networks if isinstance(networks, str) else json.dumps(networks)}


def using(networks, name="p", **settings):
    return o.pod(name, annotations=annotation(networks), **settings)


def workload(kind, name, networks, pod_spec=None, namespace=None, **spec):
    """A workload as a vendor writes it: with the annotation, and no word of Moorline."""
    made = o.workload(kind, name, **spec)
    template = made["spec"]["template"]
    del template["spec"]["schedulerName"]
    template["spec"] |= pod_spec or {}
    template["metadata"]["annotations"] = annotation(networks)
    made["metadata"] |= {"namespace": namespace} if namespace else {}
    return made


def pool(name, cidr, *offsets, namespace=None):
    allocations = {str(offset): {"id": "x", "podref": "default/old"} for offset in offsets}
    spec = {"range": cidr, "allocations": allocations}
    return o.make(kinds.WHEREABOUTS, kinds.IP_POOL.name, name, namespace=namespace, spec=spec)


def install_crds(plane, served=tuple(_SPECS)):
    crds = []
    for kind in served:
        group, _, version = kind.api_version.partition("/")
        schema = {"type": "object", "properties": {"spec": {"type": "object"} | _SPECS[kind]}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        }
        crds.append(o.make("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.plural}.{group}", spec=spec))
    plane.apply(*crds)
    for kind in served:
        until(lambda kind=kind: plane.answers("get", kind.plural))


def add_namespace(plane, name):
    plane.apply(o.make("v1", "Namespace", name))
    until(lambda: plane.answers("get", "serviceaccount", "default", "--namespace", name))


def manage(plane, namespace="default", *, managed=True):
    """Sets or removes the label, and waits until the API server acts on that."""
    plane.kubectl("label", "namespace", namespace, f"{names.MANAGED}=true" if managed else f"{names.MANAGED}-")
    trial = json.dumps(using("trial", namespace=namespace))
    command = "create", "--dry-run=server", "-o", "json", "-f", "-"
    until(lambda: (names.NETWORKS_ENTRY in plane.kubectl(*command, text=trial)) == managed)


def pool_entries(plane, name):
    """By offset."""
    found = plane.get("ippools", "--all-namespaces", f"--field-selector=metadata.name={name}")
    return {int(offset): entry for each in found for offset, entry in each["spec"]["allocations"].items()}


def network_status(pod):
    """By interface."""
    entries = json.loads(pod["metadata"].get("annotations", {}).get(names.NETWORK_STATUS, "[]"))
    return {entry["interface"]: entry for entry in entries}


def stand_in(plane, name, *arguments):
    return [sys.executable, "-S", str(STAND_INS / f"{name}.py"), str(plane.kubeconfig), *map(str, arguments)]


def install(node):
    """Makes the stand-in for Multus the node's CNI, in front of its primary network, with one for whereabouts.

    The type `sriov` is played by a macvlan on the link `pf0`.
    """
    programs = {name: shlex.join(stand_in(node.plane, name)) for name in ("multus", "whereabouts")}
    programs["sriov"] = f"""sed 's/^{{/{{"master": "pf0", /' | {node.binaries}/macvlan"""
    for name, command in programs.items():
        (node.binaries / name).write_text(f"#!/bin/sh\n{command}\n")
        (node.binaries / name).chmod(0o755)
    primary = json.loads((node.configs / "10-primary.conflist").read_text())
    config = {"cniVersion": "1.0.0", "name": "multus-cni-network", "type": "multus", "delegates": [primary]}
    (node.configs / "00-multus.conf").write_text(json.dumps(config | {"cniDir": str(node.folder / "multus")}))


def uninstall(node):
    (node.configs / "00-multus.conf").unlink()
