"""How NICs, VLAN ids and subnets look as DRA devices.

A NIC is published once, with the VLAN ids that it offers in an attribute. The exclusive device for one id
(`eth0-vlan-300`) is derived from it when a claim asks, so a node needs one slice and not thirty-two for each NIC.
"""

import functools
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from moorline_model import names
from moorline_model.codec import canonical, digest
from moorline_model.k8s.meta import ObjectMeta, comma_list
from moorline_model.k8s.nodes import NodeRequirement, NodeSelector, NodeSelectorTerm
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import Attribute, Capacity, Device, Pool, RequestPolicy, ResourceSlice, SliceSpec
from moorline_model.network.cni import MAX_VLAN, PARENT_KEYS, vlan_id
from moorline_model.network.subnets import Subnet

ALL_VLANS = range(1, MAX_VLAN + 1)
BANDWIDTH = "bandwidth"
"""A NIC's capacity, in bits a second."""
BRIDGES = "bridges"
"""A NIC's attribute: patterns of the bridge names that its node allows."""
CARRIER = "carrier"
MTU = "mtu"
_VLAN_IDS = "vlanIds"
_TAKEN_IDS = "takenVlanIds"
_ATTRIBUTE_BYTES = 64
_ANNOTATION_BYTES = 250 << 10
"""The API server takes 256 KiB of annotations."""


@functools.lru_cache(maxsize=1024)
def device_name(text: str, longest: int = 53) -> str:
    """Returns a DNS label for `text`. One that had to be altered ends in a hash, so that two texts never share it."""
    label = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if label == text and len(label) <= longest:
        return label
    return f"{label[: longest - 9]}-{digest(text)[:8]}".strip("-")


def vlan_device_name(parent: str, vlan: int) -> str:
    return f"{device_name(parent)}-vlan-{vlan}"


@functools.lru_cache(maxsize=64)
def supports(plugin: str) -> str:
    """Returns the NIC attribute that says whether a plugin type works: `supportsVlan`, `supportsHostDevice`."""
    return "supports" + "".join(word.capitalize() for word in re.split(r"[^a-zA-Z0-9]", plugin))


def carries(nic: Device, plugin: str) -> bool:
    """Returns whether the NIC can carry the CNI plugin. One that lists no plugins can carry all."""
    listed = any(attribute(nic, supports(kind)) is not None for kind in PARENT_KEYS)
    return bool(attribute(nic, supports(plugin))) or not listed


def allows_bridge(nic: Device, bridge: str) -> bool:
    patterns = str(attribute(nic, BRIDGES) or "*").split(",")
    return any(fnmatchcase(bridge, pattern) for pattern in patterns)


def nic(name: str, plugins: Iterable[str], vlans: Iterable[int] = ALL_VLANS, taken: Collection[int] = ()) -> Device:
    """Returns the device that publishes a NIC. `taken` are the VLAN ids that the host itself uses."""
    plugins = set(plugins)
    attributes = {"kind": Attribute(string="nic"), "name": Attribute(string=name)}
    attributes |= {supports(plugin): Attribute(bool=plugin in plugins) for plugin in sorted({*PARENT_KEYS, *plugins})}
    if "vlan" in plugins:
        attributes |= _vlan_attributes(_VLAN_IDS, vlans)
        if taken:
            attributes |= _vlan_attributes(_TAKEN_IDS, taken)
    return Device(device_name(name), attributes, allow_multiple_allocations=True)


def _vlan_attributes(name: str, vlans: Iterable[int]) -> dict[str, Attribute]:
    """Writes ids as `vlanIds: 1-299,301-4094`, continued in `vlanIds2` and so on where one attribute is full."""
    parts = [""]
    for text in comma_list(format_vlans(vlans)):
        if len(parts[-1]) + len(text) >= _ATTRIBUTE_BYTES:
            parts.append("")
        parts[-1] += f",{text}" if parts[-1] else text
    return {f"{name}{n if n > 1 else ''}": Attribute(string=part) for n, part in enumerate(parts, start=1)}


def format_vlans(vlans: Iterable[int]) -> str:
    """Writes VLAN ids as a list with ranges, such as `1-299,301`."""
    runs: list[list[int]] = []
    for vlan in sorted(set(vlans)):
        if runs and runs[-1][1] == vlan - 1:
            runs[-1][1] = vlan
        else:
            runs.append([vlan, vlan])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def lists_vlan(text: str, vlan: int) -> bool:
    return any(vlan in span for span in parse_vlans(text))


def parse_vlans(text: str) -> list[range]:
    """Reads a list of VLAN ids and ranges, such as `1-299,301`."""
    spans = []
    for part in comma_list(text):
        ends = [vlan_id(end.strip()) for end in part.split("-", 1)]
        spans.append(range(ends[0], ends[-1] + 1))
    if not all(spans):
        raise ValueError(f"{text!r} has a range that does not go from a lower to a higher VLAN id")
    return spans


def offered_vlans(device: Device) -> list[range]:
    """Returns the VLAN ids that a NIC offers. One that names no ids offers them all."""
    return _vlans(device, _VLAN_IDS) if _VLAN_IDS in device.attributes else [ALL_VLANS]


def taken_vlans(device: Device) -> list[range]:
    """Returns the VLAN ids that the host itself uses on a NIC."""
    return _vlans(device, _TAKEN_IDS)


def _vlans(device: Device, name: str) -> list[range]:
    texts = [value.string or "" for key, value in device.attributes.items() if key.startswith(name)]
    return sorted(parse_vlans(",".join(texts)), key=lambda span: span.start)


def attribute(device: Device, name: str) -> int | bool | str | None:
    """Returns an attribute's value, whether its name is bare or qualified with the driver's."""
    found = device.attributes.get(name) or device.attributes.get(f"{names.DRIVER}/{name}")
    return found.value if found else None


def subnet_cidr(device: Device) -> str | None:
    """Returns the CIDR, if the device stands for a subnet."""
    cidr = attribute(device, "subnet") or attribute(device, f"{names.WHEREABOUTS_DOMAIN}/subnet")
    return str(cidr) if cidr else None


def parent_name(device: Device) -> str:
    """Returns the NIC's name on its host, which may differ from its device name."""
    return str(attribute(device, "name") or device.name)


def nic_slice(node: str, nics: Iterable[Device], publisher: str = "node-driver", support: str = "") -> ResourceSlice:
    """Returns the slice that publishes a node's NICs. `support` is its NodeSupport, as JSON."""
    annotations = {names.NODE_SUPPORT: support} if support else {}
    metadata = ObjectMeta(f"{node[:240]}-moorline", labels={names.PUBLISHER_LABEL: publisher}, annotations=annotations)
    pool = Pool(f"{node[:240]}/nics", generation=1, resource_slice_count=1)
    return ResourceSlice(metadata, spec=SliceSpec(driver=names.DRIVER, pool=pool, node_name=node, devices=tuple(nics)))


def subnet_pool(subnet: Subnet) -> str:
    return f"subnets/{device_name(subnet.name)}"


def subnet_device_name(subnet: Subnet) -> str:
    return f"subnet-{device_name(subnet.name).removeprefix('subnet-')}"


def subnet_device(subnet: Subnet, addresses: int) -> Device:
    """Returns the shared device that publishes a Subnet, with `addresses` as its `ips` capacity."""
    cidr = Attribute(string=str(subnet.cidr))
    labels = {
        f"labels.moorline.dev/{key}": Attribute(string=value)
        for key, value in subnet.metadata.labels.items()
        if re.fullmatch(r"[A-Za-z_]\w{0,31}", key, re.ASCII)
    }
    attributes = {
        "kind": Attribute(string="subnet"),
        "subnetName": Attribute(string=subnet.name[:_ATTRIBUTE_BYTES]),
        "network": Attribute(string=subnet.spec.network[:_ATTRIBUTE_BYTES]),
        "family": Attribute(int=subnet.cidr.family),
        "subnet": cidr,
        f"{names.WHEREABOUTS_DOMAIN}/subnet": cidr,
        **dict(sorted(labels.items())[:20]),
    }
    policy = RequestPolicy(default=Quantity.of(1)) if addresses else None
    ips = Capacity(Quantity.of(min(addresses, 2**63 - 1)), policy)
    return Device(
        name=subnet_device_name(subnet), attributes=attributes, capacity={"ips": ips}, allow_multiple_allocations=True
    )


def subnet_slice(subnet: Subnet, addresses: int) -> ResourceSlice:
    """Returns the ResourceSlice that publishes a Subnet.

    It never has `nodeName`: a kubelet wipes such slices, and an autoscaler would count the subnet once for each node.
    """
    labels = tuple(NodeRequirement(key, "In", (value,)) for key, value in sorted(subnet.spec.node_selector.items()))
    selector = NodeSelector((NodeSelectorTerm(labels),)) if labels else None
    subnet_json = canonical(subnet).decode()
    metadata = ObjectMeta(
        f"moorline-subnet-{device_name(subnet.name)}",
        labels={names.PUBLISHER_LABEL: "agent"},
        annotations={names.SUBNET_SPEC: subnet_json} if len(subnet_json) <= _ANNOTATION_BYTES else {},
    )
    spec = SliceSpec(
        driver=names.DRIVER,
        pool=Pool(subnet_pool(subnet), generation=1, resource_slice_count=1),
        node_selector=selector,
        all_nodes=selector is None,
        devices=(subnet_device(subnet, addresses),),
    )
    return ResourceSlice(metadata, spec=spec)
