"""When a Deployment's rollout needs an outage, because its new pods want what the old ones hold."""

from collections.abc import Iterable, Iterator

from moorline_model import names
from moorline_model.k8s.deployments import Deployment
from moorline_model.k8s.meta import Object
from moorline_model.network.cni import Interface

REPLACE = "replace"
HOW_TO_ALLOW = f"the annotation {names.ROLLOUT}: {REPLACE} on the Deployment or its Namespace"


def may_replace(deployment: Deployment, namespace: Object | None) -> bool:
    """Returns whether old pods that are Ready may be evicted. The Deployment's annotation wins over its Namespace's."""
    inherited = namespace.metadata.annotations.get(names.ROLLOUT) if namespace else None
    return deployment.metadata.annotations.get(names.ROLLOUT, inherited) == REPLACE


def held_alone(interfaces: Iterable[Interface]) -> Iterator[str]:
    """Yields, in words, what no second pod could have: fixed values anywhere, and then VLAN ids on the same node."""
    interfaces = list(interfaces)
    yield from (use.label for interface in interfaces for use in interface.fixed_uses(interface.segment))
    for interface in interfaces:
        if interface.plugin == "vlan" and interface.vlan:
            yield f"VLAN {interface.vlan}, unless a node without it has room,"


def rollout_warning(deployment: Deployment, namespace: Object | None, held: str) -> str | None:
    """Returns what to tell of a Deployment whose pods each hold `held`, unless its rollouts can finish."""
    written = deployment.metadata.annotations.get(names.ROLLOUT)
    if not deployment.spec.forbids_outage or may_replace(deployment, namespace):
        return None
    misspelt = f" (it is {written!r} now)" if written else ""
    return (
        f"in a rollout the new pod waits for {held} until an old one is gone, which the strategy forbids: "
        f"set {HOW_TO_ALLOW}{misspelt}, or allow maxUnavailable: 1"
    )
