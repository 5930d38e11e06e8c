"""What a group's live nodes teach about its next one.

The newest node is believed over what was declared, so a wrong declaration costs one needless node and not the group's
maximum. A lesson holds until the declaration changes.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model import names
from moorline_model.codec import Record
from moorline_model.k8s.clusterapi import TemplateSlice
from moorline_model.k8s.nodes import Node, Taint
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import Device, ResourceSlice, SliceSpec
from moorline_model.node_groups.templates import STARTUP_TAINTS, NodeTemplate

_PASSING_TAINTS = ("node.kubernetes.io/", "node.cluster.x-k8s.io/", "status-taint.cluster-autoscaler.kubernetes.io/")


class ObservedNode(NamedTuple):
    node: Node
    pools: tuple[TemplateSlice, ...]
    """Its own complete pools that have devices, each as one slice."""

    @staticmethod
    def of(node: Node, slices: Iterable[ResourceSlice]) -> "ObservedNode":
        pools: dict[tuple[str, str], list[SliceSpec]] = {}
        for each in sorted(slices, key=lambda each: each.name):
            if each.spec.node_name == node.name:
                pools.setdefault((each.spec.driver, each.spec.pool.name), []).append(each.spec)
        whole = []
        for (driver, _), specs in sorted(pools.items()):
            newest = max(spec.pool.generation for spec in specs)
            specs = [spec for spec in specs if spec.pool.generation == newest]
            devices = tuple(device for spec in specs for device in spec.devices)
            if devices and all(spec.pool.resource_slice_count == len(specs) for spec in specs):
                whole.append(TemplateSlice(driver, devices, tuple(c for spec in specs for c in spec.shared_counters)))
        return ObservedNode(node, tuple(whole))

    def has_arrived(self, template: NodeTemplate) -> bool:
        """Ready, past its start, with the template's extended resources, and a complete pool of each of its drivers."""
        extended = (name for name, amount in template.capacity.items() if "/" in name and amount.nanos)
        return (
            all(each.status == "True" for each in self.node.status.conditions if each.type == "Ready")
            and not any(taint.key.startswith(STARTUP_TAINTS) for taint in self.node.spec.taints)
            and all(self.node.allocatable.get(name, Quantity(0)).nanos for name in extended)
            and template.drivers <= {pool.driver for pool in self.pools}
        )


class ObservedTemplate(Record, frozen=True):
    node: str
    fingerprint: str
    allocatable: dict[str, Quantity]
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    nics: tuple[Device, ...]
    slices: tuple[TemplateSlice, ...]


def observe_template(
    template: NodeTemplate, hosts: Sequence[ObservedNode], earlier: ObservedTemplate | None = None
) -> ObservedTemplate | None:
    """What befalls a node later, such as a taint for repairs or a failed device, says nothing of the next one."""
    sound = [
        host
        for host in hosts
        if host.has_arrived(template) and not (host.node.spec.unschedulable or host.node.metadata.deletion_timestamp)
    ]
    if not sound:
        return None
    node, pools = max(sound, key=lambda host: (host.node.metadata.creation_timestamp or "", host.node.name))
    taints = (each for each in node.spec.taints if all(each in host.node.spec.taints for host in sound))
    new = ObservedTemplate(
        node.name,
        template.fingerprint,
        node.allocatable,
        {key: value for key, value in node.metadata.labels.items() if key != "kubernetes.io/hostname"},
        tuple(each for each in taints if not each.key.startswith(_PASSING_TAINTS)),
        tuple(device for pool in pools if pool.driver == names.DRIVER for device in pool.devices),
        tuple(pool for pool in pools if pool.driver != names.DRIVER),
    )
    if earlier is None or (earlier.node, earlier.fingerprint) != (new.node, new.fingerprint):
        return new
    fuller = max(new, earlier, key=lambda each: len(each.nics) + sum(len(pool.devices) for pool in each.slices))
    lasting = tuple(each for each in new.taints if each in earlier.taints)
    return replace(new, taints=lasting, nics=fuller.nics, slices=fuller.slices)


def with_observed(template: NodeTemplate, learned: ObservedTemplate | None) -> NodeTemplate:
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
