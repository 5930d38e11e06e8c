"""What an operator can do next about a pod. Pure."""

import shlex
from collections.abc import Iterator

from moorline_cli.commands.explain.situation import Conclusion
from moorline_common.messages import Explanation
from moorline_model import names

_NODES = "or add nodes"
_LOOK = "`moorline get subnets` lists those that there are"
PASSING = {
    "subnet-exhausted": "Widen subnet {what} and apply it again, or delete a pod that has one of its addresses.",
    "address-taken": "Delete the pod that has {what}, or give this one another address.",
    "mac-taken": "Delete the pod that has {what}, or give this one another MAC address.",
    "vlan-taken": f"A NIC carries a VLAN id once. Delete a pod that has {{what}}, use another vlanId, {_NODES}.",
    "parent-taken": f"Delete the pods that use NIC {{what}} in a way that rules this out, name another NIC, {_NODES}.",
    "insufficient-bandwidth": f"Claim less bandwidth, delete a pod that has some of {{what}}'s, {_NODES}.",
    "insufficient-cpu": f"Request less CPU, delete a pod that has some, {_NODES}.",
    "insufficient-memory": f"Request less memory, delete a pod that has some, {_NODES}.",
    "insufficient-resource": f"Request less {{what}}, delete a pod that has some, {_NODES}.",
    "too-many-pods": f"Delete a pod, raise the kubelet's maxPods, {_NODES}.",
    "insufficient-devices": f"Delete a pod that has such devices, ask for fewer in {{what}}, {_NODES} that have them.",
    "device-conflict": "Delete a pod that has such devices, or loosen the constraints of {what}.",
    "claim-in-use": "Delete the pod that has ResourceClaim {what}, or use a template, which gives each pod its own.",
    "claim-elsewhere": "Let the pod go where ResourceClaim {what} is allocated, or give it a claim of its own.",
    "host-port": f"Delete a pod that has host port {{what}}, use another, {_NODES}.",
    "pod-affinity": "Start the pods that its podAffinity names, on nodes where it fits too.",
    "pod-anti-affinity": f"Make the podAntiAffinity, its own or its neighbours', a preference, {_NODES}.",
    "topology-spread": "Make room in the emptiest value of {what}, or raise the constraint's maxSkew.",
    "volume-in-use": "Delete the pod that uses volume claim {what}.",
    "volume-limit": f"Delete a pod that has volumes of {{what}}, {_NODES}.",
}
"""For what other pods cause."""
LASTING = {
    "subnet-exhausted": "Subnet {what} is too small for even this one pod: widen it and apply it again.",
    "subnet-undeclared": f"Apply a Subnet whose cidr is {{what}}, or correct the range in the claim; {_LOOK}.",
    "subnet-unreachable": "Widen the clusters, nodeSelector or namespaces of Subnet {what}, or use another.",
    "address-reserved": "Give the pod another address, or change the Subnet or config that sets this one aside.",
    "hub-recovering": "Nothing is wrong with the pod. It goes on when cluster {what} answers, or is retired.",
    "work-budget": "Ask for fewer devices or use simpler selectors, so that the pod takes less work to fit.",
    "unreadable": "Correct or delete {what}. The agent's log says what is wrong with it.",
    "grant-pending": "That takes a moment. If it lasts, see whether the ipam service runs: `moorline doctor`.",
    "vlan-taken": "The nodes use {what} themselves, or the pod asks for it twice: use another vlanId.",
    "no-parent": "Check the config's master and vlanId against the node driver's --parent, --vlans and --plugin, "
    "and that the driver runs: `moorline doctor`.",
    "insufficient-bandwidth": "Claim less bandwidth, or add nodes with faster NICs.",
    "insufficient-cpu": "Request less CPU, or add larger nodes.",
    "insufficient-memory": "Request less memory, or add larger nodes.",
    "insufficient-resource": "Request less {what}, or add nodes that have enough.",
    "insufficient-devices": "Check the count and selectors of {what} against `kubectl get resourceslices -o yaml`, "
    "or add nodes that have such devices.",
    "device-conflict": "Loosen the constraints of {what}, or add nodes whose devices meet them.",
    "device-taint": "Give the claim's request a toleration for {what}, or take the taint off the device; "
    "`kubectl get devicetaintrules` may show who put it there.",
    "search-budget": "Narrow {what} with selectors, so that there are fewer combinations to try.",
    "pool-incomplete": "See why the driver of pool {what} has not published all its slices.",
    "class-missing": "Apply DeviceClass {what}, or correct the claim's deviceClassName.",
    "claim-missing": "Apply {what} in the pod's namespace, or correct the name in the pod's resourceClaims.",
    "cordoned": "Open a node with `kubectl uncordon`.",
    "taint": "Give the pod a toleration for {what}, or take the taint off a node.",
    "node-affinity": "Check the pod's nodeSelector and affinity against `kubectl get nodes --show-labels`.",
    "volume-unbound": "See why the volume claim is not bound: `kubectl describe pvc`.",
    "volume-affinity": "Add a node where volume {what} is, or let the pod use those that are there.",
    "too-far": "Raise the pod's geo-location.max-distance-km, or label the nodes with their geo-location.",
    "battery": "Lower the pod's battery.min-level or battery.min-capacity-mah, or wait for a node to charge.",
    "gated": "Remove scheduling gate {what} from the pod, or wait for whatever set it.",
    "no-nodes": "Add nodes, or a node group that the agent may scale.",
    "no-clusters": "Start an agent for a cluster; `moorline get clusters` then lists it.",
    "cluster-excluded": f"Check the pod's {names.CLUSTERS} and cluster-selector against `moorline get clusters`.",
    "cluster-refused": "Mend that in the cluster. The pod is tried there again by itself, within two minutes.",
}
_MOST_REMEDIES = 4


def next_steps(finding: Conclusion, told: Explanation) -> list[str]:
    return list(dict.fromkeys((*_for_situation(finding, told), *_for_silence(finding, told))))


def _for_situation(finding: Conclusion, told: Explanation) -> Iterator[str]:
    passing = finding.situation == "full"
    remedies = LASTING | PASSING if passing else PASSING | LASTING
    known = [each for each in finding.shortages if each.code in remedies][:_MOST_REMEDIES]
    yield from (remedies[each.code].format(what=each.what) for each in known)
    if passing:
        yield "Or wait: the pod is placed by itself as soon as there is room."
    elif finding.situation == "node-coming":
        yield "Wait: the pod is placed when the node is ready. `moorline get groups` shows how far that is."
        yield "If the node does not come in time, another group is tried."
    elif finding.situation == "claim-wrong" and not finding.shortages:
        yield "Correct the manifest. `moorline check -f FILE` shows the line."
        yield "Then apply it again. A pod that was made in a cluster has to be made anew."
    if finding.situation in ("full", "never-fits") and any(v.groups and v.more_nodes_help for v in told.clusters):
        yield "A node group could add a node, once what its line above names is changed."


def _for_silence(finding: Conclusion, told: Explanation) -> Iterator[str]:
    occupants = [each for scarcity in told.addresses for each in scarcity.occupants]
    occupants += [each for verdict in told.clusters for obstacle in verdict.obstacles for each in obstacle.occupants]
    for each in (each for each in occupants if each.ended):
        command = shlex.join(["moorline", "release", "--node", each.node, "--cluster", each.cluster])
        yield f"Node {each.node} has yet to confirm that a pod is gone. Only if that node is dead, run `{command}`."
    for cluster in finding.silent:
        yield f"See whether the agent of cluster {cluster} runs and reaches NATS: `moorline doctor`."
        if finding.situation == "cluster-silent":
            yield f"Only if that cluster is gone for good, run `{shlex.join(['moorline', 'retire', cluster])}`."
