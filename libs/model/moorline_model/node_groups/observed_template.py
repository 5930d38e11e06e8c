"""Corrects a group's node template from its live nodes.

The newest node is believed over what was declared, so a wrong declaration costs one needless node and not the group's
maximum. An observation holds until the declaration changes.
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

_TRANSIENT_TAINTS = ("node.kubernetes.io/", "node.cluster.x-k8s.io/", "status-taint.cluster-autoscaler.kubernetes.io/")


class ObservedNode(NamedTuple):
    node: Node
    pools: tuple[TemplateSlice, ...]
    """The node's own complete pools that have devices, each as one slice."""
    support: str

    @staticmethod
    def of(node: Node, slices: Iterable[ResourceSlice]) -> "ObservedNode":
        pools: dict[tuple[str, str], list[SliceSpec]] = {}
        support = ""
        for resource_slice in sorted(slices, key=lambda resource_slice: resource_slice.name):
            spec = resource_slice.spec
            if spec.node_name == node.name:
                pools.setdefault((spec.driver, spec.pool.name), []).append(spec)
                support = resource_slice.metadata.annotations.get(names.NODE_SUPPORT, support)
        complete_pools = []
        for (driver, _), specs in sorted(pools.items()):
            newest = max(spec.pool.generation for spec in specs)
            specs = [spec for spec in specs if spec.pool.generation == newest]
            devices = tuple(device for spec in specs for device in spec.devices)
            if devices and all(spec.pool.resource_slice_count == len(specs) for spec in specs):
                counters = tuple(counter_set for spec in specs for counter_set in spec.shared_counters)
                complete_pools.append(TemplateSlice(driver, devices, counters))
        return ObservedNode(node, tuple(complete_pools), support)

    def has_arrived(self, template: NodeTemplate) -> bool:
        """Returns whether the node has finished starting.

        It is then Ready, without startup taints, and has the template's extended resources and a complete pool of each
        of the template's drivers.
        """
        extended = (name for name, amount in template.capacity.items() if "/" in name and amount.nanos)
        return (
            all(condition.status == "True" for condition in self.node.status.conditions if condition.type == "Ready")
            and not any(taint.key.startswith(STARTUP_TAINTS) for taint in self.node.spec.taints)
            and all(self.node.allocatable.get(name, Quantity(0)).nanos for name in extended)
            and template.drivers <= {pool.driver for pool in self.pools}
        )


class ObservedTemplate(Record, frozen=True):
    """What one live node shows about its group's next node, and the fingerprint of the declaration it corrects."""

    node: str
    fingerprint: str
    allocatable: dict[str, Quantity]
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    nics: tuple[Device, ...]
    slices: tuple[TemplateSlice, ...]
    support: str = ""
    failure_domain: str | None = None


def observe_template(
    template: NodeTemplate, hosts: Sequence[ObservedNode], earlier: ObservedTemplate | None = None
) -> ObservedTemplate | None:
    """Returns what the group's newest healthy node looks like, or None if it has no healthy node.

    What happens to a node later, such as a taint for repairs or a failed device, says nothing of the next one.
    """
    healthy = [
        host
        for host in hosts
        if host.has_arrived(template) and not (host.node.spec.unschedulable or host.node.metadata.deletion_timestamp)
    ]
    if not healthy:
        return None
    node, pools, support = max(healthy, key=lambda host: (host.node.metadata.creation_timestamp or "", host.node.name))
    common_taints = (taint for taint in node.spec.taints if all(taint in host.node.spec.taints for host in healthy))
    latest = ObservedTemplate(
        node=node.name,
        fingerprint=template.fingerprint,
        allocatable=node.allocatable,
        labels={key: value for key, value in node.metadata.labels.items() if key != "kubernetes.io/hostname"},
        taints=tuple(taint for taint in common_taints if not taint.key.startswith(_TRANSIENT_TAINTS)),
        nics=tuple(device for pool in pools if pool.driver == names.DRIVER for device in pool.devices),
        slices=tuple(pool for pool in pools if pool.driver != names.DRIVER),
        support=support,
        failure_domain=template.failure_domain or None,
    )
    if earlier is None or (earlier.node, earlier.fingerprint) != (latest.node, latest.fingerprint):
        return latest
    fuller = max(latest, earlier, key=_device_count)
    lasting_taints = tuple(taint for taint in latest.taints if taint in earlier.taints)
    return replace(latest, taints=lasting_taints, nics=fuller.nics, slices=fuller.slices, support=fuller.support)


def _device_count(observed: ObservedTemplate) -> int:
    return len(observed.nics) + sum(len(pool.devices) for pool in observed.slices)


def with_observed(template: NodeTemplate, learned: ObservedTemplate | None) -> NodeTemplate:
    """Returns the template with the observed values, unless the declaration has changed since they were observed."""
    if learned is None or learned.fingerprint != template.fingerprint:
        return template
    if learned.failure_domain not in (None, template.failure_domain):
        return template
    result = template._replace(
        capacity=learned.allocatable,
        labels=learned.labels,
        taints=learned.taints,
        nics=learned.nics,
        support=learned.support,
        slices=tuple((f"slice-{number}", pool) for number, pool in enumerate(learned.slices)),
    )
    keys = [f"resource/{name}" for name in result.capacity] + [f"label/{key}" for key in result.labels]
    keys += [f"taint/{taint.key}" for taint in result.taints] + [f"driver/{name}" for name in sorted(result.drivers)]
    return result._replace(sources=dict.fromkeys(keys, f"node {learned.node}"))
