"""The scheduling rules. Each module declares one `Plugin`, and `PLUGINS` lists them.

`moorline_scheduling.framework.interface` describes the hooks. The hub, the agent and `plan` all use this one registry.
"""

from collections.abc import Iterable

from moorline_model.field_errors import suggestion
from moorline_scheduling.framework.registry import Registry
from moorline_scheduling.plugins import (
    claim_references,
    dynamic_resources,
    edge,
    host_ports,
    least_recently_used,
    migration,
    network,
    node_affinity,
    node_features,
    pod_affinity,
    preemption,
    resources,
    taints,
    topology_spread,
    unreadable,
    unsupported,
    volumes,
)

PLUGINS = (
    unsupported.PLUGIN,
    unreadable.PLUGIN,
    taints.PLUGIN,
    node_affinity.PLUGIN,
    node_features.PLUGIN,
    edge.PLUGIN,
    volumes.PLUGIN,
    dynamic_resources.PLUGIN,
    claim_references.PLUGIN,
    migration.PLUGIN,
    network.PLUGIN,
    resources.PLUGIN,
    host_ports.PLUGIN,
    topology_spread.PLUGIN,
    pod_affinity.PLUGIN,
    least_recently_used.PLUGIN,
    preemption.PLUGIN,
)
"""In a reason, a node counts under the first plugin that rejects it. Every `node_filter` comes before any `filter`."""
REGISTRY = Registry(PLUGINS)
CLAIMS_ONLY = Registry(
    (unreadable.PLUGIN, dynamic_resources.PLUGIN, claim_references.PLUGIN, migration.PLUGIN, network.PLUGIN)
)
"""For a pod that names its node. As in Kubernetes, it passes by every rule that only chooses one."""
DEFAULT_WEIGHTS = REGISTRY.default_weights


def parse_weights(settings: Iterable[str]) -> dict[str, float]:
    """Reads `NAME=WEIGHT` settings over the defaults. Naming `most-allocated` turns the default of its opposite off."""
    given: dict[str, float] = {}
    for setting in settings:
        name, _, weight = setting.partition("=")
        if name not in REGISTRY.scores:
            hint = suggestion(name, REGISTRY.scores) or f": use {', '.join(REGISTRY.scores)}"
            raise ValueError(f"{name!r} is not a score{hint}")
        if not weight.replace(".", "", 1).isdecimal():
            raise ValueError(f"{setting!r} needs a weight from 0 up, as in {name}=2")
        given[name] = float(weight)
    if given.get("most-allocated"):
        given.setdefault("least-allocated", 0)
    return {**DEFAULT_WEIGHTS, **given}
