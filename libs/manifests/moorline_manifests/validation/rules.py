"""The rules that an object must meet beyond its type, before anything can be done with it."""

from msgspec.structs import replace

from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.codec import convert
from moorline_model.field_errors import FieldError, FieldPath, Unsupported
from moorline_model.k8s.claims import Config, DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.clusterapi import DeviceTemplate
from moorline_model.k8s.meta import Object, check_name
from moorline_model.k8s.nodes import Node, Taint
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.k8s.taint_rules import DeviceTaintRule
from moorline_model.kinds import Cluster
from moorline_model.network import cni
from moorline_model.network.devices import parse_vlans
from moorline_model.network.leases import read_lease
from moorline_model.network.subnets import Subnet, SubnetSpec
from moorline_model.network.vlan_pools import VlanPool
from moorline_model.node_support import cautions

_NODE_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_DEVICE_EFFECTS = ("NoSchedule", "NoExecute", "None")


def configs_of(value: Object) -> list[tuple[FieldPath, Config]]:
    """Returns the CNI configs of a claim, template or class, each with the path of its parameters."""
    path: FieldPath
    match value:
        case ResourceClaim():
            path, configs = ("spec", "devices"), value.spec.devices.config
        case ResourceClaimTemplate():
            path, configs = ("spec", "spec", "devices"), value.spec.spec.devices.config
        case DeviceClass():
            path, configs = ("spec",), value.spec.config
        case _:
            return []
    return [
        ((*path, "config", index, "opaque", "parameters"), config)
        for index, config in enumerate(configs)
        if config.opaque and config.opaque.driver == names.DRIVER
    ]


def validated(document: Document, value: Object) -> Object | None:
    """Reports what is wrong, and returns as much of the object as the engine could take."""
    with document.checking("metadata", "name"):
        check_name(value.name)
    with document.checking("metadata", "namespace"):
        check_name(value.namespace or "default", dots=False)
    if not isinstance(value, Cluster):
        with document.checking("metadata", "labels", names.CLUSTER_LABEL):
            check_name(value.metadata.labels.get(names.CLUSTER_LABEL) or "default")
    for path, config in configs_of(value):
        _check_config(document, path, config)
    match value:
        case Subnet():
            return _validated_subnet(document, value)
        case VlanPool():
            if document.is_spoiled("spec", "vlans"):
                return None
            with document.checking():
                value.check()
                return value
            return None
        case ResourceSlice():
            return _validated_slice(document, value)
        case ResourceClaim():
            return _validated_claim(document, value)
        case Node():
            for index, taint in enumerate(value.spec.taints):
                _check_effect(document, ("spec", "taints", index), taint, _NODE_EFFECTS)
        case DeviceTaintRule():
            _check_effect(document, ("spec", "taint"), value.spec.taint, _DEVICE_EFFECTS)
        case DeviceTemplate():
            version = document.data["apiVersion"]
            if version != names.API_VERSION:
                document.error(("apiVersion",), f"{version} is not supported: use {names.API_VERSION}")
            for index, interface in enumerate(value.spec.interfaces):
                with document.checking("spec", "interfaces", index, "vlans"):
                    parse_vlans(interface.vlans)
    return value


def _check_effect(document: Document, path: FieldPath, taint: Taint, effects: tuple[str, ...]) -> None:
    if taint.effect not in effects and not document.is_spoiled(*path):
        document.error((*path, "effect"), f"{taint.effect!r} is not one of {', '.join(effects)}")


def _validated_subnet(document: Document, subnet: Subnet) -> Subnet | None:
    try:
        if not subnet.usable() and not subnet.only_reserves:
            document.warn(("spec",), "it has no address left to hand out")
        return subnet
    except FieldError as errors:
        for error in errors.each():
            document.error(error.path, error.problem)
            document.spoil(error.path)
    spec = {key: value for key, value in document.data["spec"].items() if not document.is_spoiled("spec", key)}
    return replace(subnet, spec=convert(spec, SubnetSpec)) if "cidr" in spec else None


def _validated_slice(document: Document, published: ResourceSlice) -> ResourceSlice | None:
    spec = published.spec
    node_fields = (spec.node_name, spec.node_selector, spec.all_nodes, spec.per_device_node_selection)
    keys = ("nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection")
    if sum(map(bool, node_fields)) != 1 and not any(document.is_spoiled("spec", key) for key in keys):
        document.error(("spec",), f"needs one of {', '.join(keys[:-1])} and {keys[-1]}")
    with document.checking("spec", "nodeName"):
        check_name(spec.node_name or "any")
    if spec.driver != names.DRIVER:
        return published
    usable = True
    for index, device in enumerate(spec.devices):
        for key, attribute in device.attributes.items():
            if key.startswith(("vlanIds", "takenVlanIds")):
                try:
                    parse_vlans(attribute.string or "")
                except ValueError as error:
                    document.error(("spec", "devices", index, "attributes", key), str(error))
                    usable = False
    return published if usable else None


def _validated_claim(document: Document, claim: ResourceClaim) -> ResourceClaim:
    readable = 0
    for index, entry in enumerate(claim.status.devices):
        with document.checking("status", "devices", index, "data"):
            read_lease(entry)
            readable += 1
    return claim if readable == len(claim.status.devices) else ResourceClaim(claim.metadata, claim.spec)


def _check_config(document: Document, path: FieldPath, config: Config) -> None:
    assert config.opaque
    try:
        interface = cni.parse_parameters(config.opaque.parameters)
    except FieldError as errors:
        # What is well formed but not supported makes the pods that use it invalid, not the file.
        for error in errors.under(path).each():
            if not isinstance(error, Unsupported):
                document.error(error.path, error.problem)
        return
    plugin = (*path, *plugin_path(interface))
    if interface.plugin != "vlan" and cni.plugins_of(interface.config)[0].get("vlanId"):
        document.warn((*plugin, "vlanId"), f"vlanId has no effect with type {interface.plugin}")
    for field, caution in cautions(interface):
        document.warn((*path, "config", *field), caution)
    ipam = interface.ipam
    if ipam and ipam.ignored:
        document.warn((*plugin, "ipam"), f"whereabouts keys with no effect here: {', '.join(ipam.ignored)}")


def plugin_path(interface: cni.Interface) -> FieldPath:
    """Returns the path, within the parameters, of the plugin that makes the interface."""
    path, _ = cni.located_plugins(interface.config)[0]
    return ("config", *path)
