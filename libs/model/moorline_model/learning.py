"""What a group's live nodes teach about its next one.

The newest node is believed over what was declared, so a wrong declaration costs one needless node and not the group's
maximum. A lesson holds until the declaration changes.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorline_model import names
from moorline_model.codec import Record
from moorline_model.groups import TemplateSlice
from moorline_model.node_templates import NodeTemplate
from moorline_model.nodes import Node, Taint
from moorline_model.quantity import Quantity
from moorline_model.slices import Device, ResourceSlice, SliceSpec

_STARTUP_TAINTS = (
    *(f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "network-unavailable")),
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
)
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cluster.x-k8s.io/", "status-taint.cluster-autoscaler.kubernetes.io/")


class Host(NamedTuple):
    node: Node
    pools: tuple[TemplateSlice, ...]
    """Its own complete pools, each as one slice."""

    @staticmethod
    def of(node: Node, slices: Iterable[ResourceSlice]) -> "Host":
        pools: dict[tuple[str, str], list[SliceSpec]] = {}
        for each in sorted(slices, key=lambda each: each.name):
            if each.spec.node_name == node.name:
                pools.setdefault((each.spec.driver, each.spec.pool.name), []).append(each.spec)
        whole = []
        for (driver, _), specs in sorted(pools.items()):
            newest = max(spec.pool.generation for spec in specs)
            specs = [spec for spec in specs if spec.pool.generation == newest]
            if all(spec.pool.resource_slice_count == len(specs) for spec in specs):
                devices = tuple(device for spec in specs for device in spec.devices)
                whole.append(TemplateSlice(driver, devices, tuple(c for spec in specs for c in spec.shared_counters)))
        return Host(node, tuple(whole))

    def has_arrived(self, template: NodeTemplate) -> bool:
        """Ready, past its start, with the template's extended resources, and a complete pool of each of its drivers."""
        extended = (name for name, amount in template.capacity.items() if "/" in name and amount.nanos)
        return (
            all(each.status == "True" for each in self.node.status.conditions if each.type == "Ready")
            and not any(taint.key.startswith(_STARTUP_TAINTS) for taint in self.node.spec.taints)
            and all(self.node.allocatable.get(name, Quantity(0)).nanos for name in extended)
            and template.drivers <= {pool.driver for pool in self.pools}
        )


class Lesson(Record, frozen=True):
    node: str
    fingerprint: str
    allocatable: dict[str, Quantity]
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    nics: tuple[Device, ...]
    slices: tuple[TemplateSlice, ...]


def lesson(template: NodeTemplate, hosts: Sequence[Host]) -> Lesson | None:
    """A taint counts only if all the nodes have it, since one node may be tainted for repairs."""
    sound = [
        host
        for host in hosts
        if host.has_arrived(template) and not (host.node.spec.unschedulable or host.node.metadata.deletion_timestamp)
    ]
    if not sound:
        return None
    node, pools = max(sound, key=lambda host: (host.node.metadata.creation_timestamp or "", host.node.name))
    taints = (each for each in node.spec.taints if all(each in host.node.spec.taints for host in sound))
    return Lesson(
        node.name,
        template.fingerprint,
        node.allocatable,
        {key: value for key, value in node.metadata.labels.items() if key != "kubernetes.io/hostname"},
        tuple(each for each in taints if not each.key.startswith(_PASSING_TAINTS)),
        tuple(device for pool in pools if pool.driver == names.DRIVER for device in pool.devices),
        tuple(pool for pool in pools if pool.driver != names.DRIVER),
    )


def informed(template: NodeTemplate, learned: Lesson | None) -> NodeTemplate:
    if learned is None or learned.fingerprint != template.fingerprint:
        return template
    result = template._replace(
        capacity=learned.allocatable,
        labels=learned.labels,
        taints=learned.taints,
        nics=learned.nics,
        slices=tuple((f"slice-{number}", each) for number, each in enumerate(learned.slices)),
    )
    keys = [f"resource/{name}" for name in result.capacity] + [f"label/{key}" for key in result.labels]
    keys += [f"taint/{each.key}" for each in result.taints] + [f"driver/{name}" for name in sorted(result.drivers)]
    return result._replace(sources=dict.fromkeys(keys, f"node {learned.node}"))
