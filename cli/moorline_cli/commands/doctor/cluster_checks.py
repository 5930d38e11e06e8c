"""Checks the facts that were gathered from one cluster's API server. Pure."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from moorline_cli.commands.doctor import multus, node_checks, rollouts, shipped, webhooks
from moorline_cli.commands.doctor.facts import ClusterFacts, Leader, Policy
from moorline_cli.commands.doctor.results import Check, Unread
from moorline_cli.commands.doctor.shipped import APPLY_AGAIN, Right
from moorline_cli.wording import listed
from moorline_model import kinds, names
from moorline_model.k8s.claims import DeviceClass

T = TypeVar("T")
_OLDEST = (1, 34)
_NEEDED_GATES = {
    "DynamicResourceAllocation": "there are no ResourceClaims",
    "DRAResourceClaimDeviceStatus": "the API server drops the leases that claims carry",
}
_OPTIONAL_GATE = "DRAConsumableCapacity"


def runs_moorline(facts: ClusterFacts) -> bool:
    """Returns whether Moorline is installed in the cluster or an agent leads it, as far as can be seen."""
    return (facts.deployed and not isinstance(facts.absent, Unread)) or _has_leader(facts)


def judge(facts: ClusterFacts) -> Iterator[Check]:
    """Yields the result of every check of the cluster, in the order in which they are printed."""
    if facts.release < _OLDEST:
        yield Check("kubernetes", "failed", f"{facts.version} is too old", "Upgrade to Kubernetes 1.34 or later.")
    else:
        yield Check("kubernetes", "ok", facts.version)
    yield from _if_read("resource-api", facts.serves_dra, _resource_api)
    yield from _if_read("feature-gates", facts.gates, _gates)
    outside = _has_leader(facts) and not facts.deployed
    if outside:
        yield Check("workloads", "skipped", "the agent runs outside the cluster, as under `moorline up`")
        yield Check("rbac", "skipped", "the agent has the rights of its kubeconfig")
    else:
        yield from _if_read("workloads", facts.absent, _workloads)
        yield from _if_read("own-pods", facts.unready, _own_pods)
        yield from _if_read("rbac", facts.rights, _rights)
    for check in (
        *_if_read("crds", facts.definitions, _definitions),
        *_if_read("device-class", facts.device_class, _device_class),
        *_if_read("admission", facts.policies, _policies),
    ):
        if outside and check.status == "failed":
            remedy = "A trial can do without. For more, install deploy/cluster or deploy/single-cluster."
            yield replace(check, status="warning", remedy=remedy)
        else:
            yield check
    for check in _if_read("webhooks", facts.webhooks, webhooks.judge):
        if outside and isinstance(facts.webhooks, webhooks.WebhookFacts) and not facts.webhooks.registered:
            remedy = (
                "Give the agent --register-webhooks, or `moorline up` a --webhook-host that the API server reaches."
            )
            yield replace(check, status="warning", remedy=remedy)
        else:
            yield check
    yield from _if_read("agent-lease", facts.leader, _leader)
    yield from _if_read("nics", facts.nodes, lambda nodes: node_checks.nics({"": nodes}))
    yield from _if_read("multus", facts.multus, multus.judge)
    yield from _if_read("rollouts", facts.stalling_deployments, rollouts.judge)


def _has_leader(facts: ClusterFacts) -> bool:
    return isinstance(facts.leader, Leader) and bool(facts.leader.holder) and facts.leader.renewing


def _if_read(check: str, fact: T | Unread, rule: Callable[[T], Iterator[Check]]) -> Iterator[Check]:
    """Applies the rule to a fact, or reports why the fact could not be read."""
    if not isinstance(fact, Unread):
        yield from rule(fact)
    elif fact.refused:
        yield Check(check, "skipped", f"you may not look: {fact.why}")
    else:
        yield Check(check, "failed", f"cannot look: {fact.why}", "See to the API server, and run this again.")


def _resource_api(served: bool) -> Iterator[Check]:
    if served:
        yield Check("resource-api", "ok", f"{kinds.DRA} is served")
    else:
        remedy = f"It comes with Kubernetes 1.34. See that the API server's --runtime-config leaves {kinds.DRA} on."
        yield Check("resource-api", "failed", f"{kinds.DRA} is not served", remedy)


def _gates(gates: dict[str, bool]) -> Iterator[Check]:
    """Checks the feature gates.

    A gate that the server does not list has become permanent, or is newer than the server.
    """
    off = [name for name in _NEEDED_GATES if gates.get(name) is False]
    for name in off:
        remedy = f"Take {name}=false out of the --feature-gates of the control plane and the kubelets."
        yield Check("feature-gates", "failed", f"{name} is off, so {_NEEDED_GATES[name]}", remedy)
    if not gates:
        yield Check("feature-gates", "skipped", "the API server's metrics do not list them")
    elif not off:
        optional = "is on" if gates.get(_OPTIONAL_GATE, True) else "is off, so claims cannot ask for bandwidth"
        yield Check("feature-gates", "ok", f"those needed are on; {_OPTIONAL_GATE} {optional}")


def _workloads(absent: list[str]) -> Iterator[Check]:
    if absent:
        yield Check("workloads", "failed", f"{names.NAMESPACE} lacks {listed(absent)}", APPLY_AGAIN)
    else:
        yield Check("workloads", "ok", "the agent and the node driver are installed")


def _own_pods(unready: list[str]) -> Iterator[Check]:
    if unready:
        remedy = "See why with `kubectl describe pod` and `kubectl logs`. During a rollout, wait and look again."
        yield Check("own-pods", "failed", f"not ready: {listed(unready)}", remedy)
    else:
        yield Check("own-pods", "ok", "no kubelet reports a pod of Moorline's as not ready")


def _rights(rights: dict[Right, bool]) -> Iterator[Check]:
    for account in (names.AGENT, names.NODE_DRIVER):
        denied = [right for right, allowed in rights.items() if right.account == account and not allowed]
        if denied:
            only_scaling = set(denied) <= set(shipped.SCALING_RIGHTS) - set(shipped.RIGHTS)
            add_scaling = "The agent scales groups: set scaling.enabled, or add deploy/components/scaling."
            remedy = add_scaling if only_scaling else APPLY_AGAIN
            yield Check("rbac", "failed", f"{account} may not {listed(map(str, denied))}", remedy)
    if all(rights.values()):
        yield Check("rbac", "ok", f"the agent and the node driver have all {len(rights)} rights that they need")


def _definitions(present: dict[str, bool]) -> Iterator[Check]:
    faults = []
    for name in shipped.DEFINITIONS:
        if name not in present:
            faults.append(f"{name} is missing")
        elif not present[name]:
            faults.append(f"{name} does not serve {names.API_VERSION}")
    yield _verdict("crds", faults, listed(shipped.DEFINITIONS))


def _device_class(device_class: DeviceClass | None) -> Iterator[Check]:
    name = f"DeviceClass {names.DEVICE_CLASS}"
    expressions = (
        [selector.cel.expression for selector in device_class.spec.selectors if selector.cel] if device_class else []
    )
    if device_class is None:
        yield Check("device-class", "failed", f"{name} is missing", APPLY_AGAIN)
    elif expressions != [shipped.CLASS_SELECTOR]:
        remedy = f"Unless you mean to narrow it, its one selector should be: {shipped.CLASS_SELECTOR}"
        ours = any(names.DRIVER in expression for expression in expressions)
        message = f"{name} has selectors of its own" if ours else f"{name} does not select Moorline's driver"
        yield Check("device-class", "warning" if ours else "failed", message, remedy)
    else:
        yield Check("device-class", "ok", names.DEVICE_CLASS)


def _policies(present: dict[str, Policy]) -> Iterator[Check]:
    faults = []
    for name in shipped.POLICIES:
        if name not in present:
            faults.append(f"policy {name} is missing")
        elif not present[name].denies:
            faults.append(f"policy {name} has no binding that denies")
        elif not present[name].fails_closed:
            faults.append(f"policy {name} lets a request pass on an error")
    yield _verdict("admission", faults, f"{listed(shipped.POLICIES)} are enforced")


def _leader(leader: Leader) -> Iterator[Check]:
    if leader.holder and leader.renewing:
        yield Check("agent-lease", "ok", f"{leader.holder} leads")
    else:
        message = f"{leader.holder} has stopped renewing the Lease" if leader.holder else "no agent holds the Lease"
        remedy = f"Start an agent, or see why it stops: `kubectl -n {names.NAMESPACE} logs deployment/{names.AGENT}`."
        yield Check("agent-lease", "failed", message, remedy)


def _verdict(check: str, faults: list[str], healthy: str) -> Check:
    return Check(check, "failed", "; ".join(faults), APPLY_AGAIN) if faults else Check(check, "ok", healthy)
