"""What an operator can do next about a pod. Pure."""

import shlex
from collections.abc import Iterator

from moorline_model import names
from moorline_model.explain.findings import Explanation
from moorline_model.explain.situation import Cause, Conclusion
from moorline_model.reasons.codes import ReasonCode

_NODES = "or add nodes"
_LOOK = "`moorline get subnets` lists those that there are"
_WIDEN = "Widen subnet {what}: the range in the pod's NetworkAttachmentDefinition or claim, and any Subnet around it."
ADVICE_IF_FULL = {
    ReasonCode.SUBNET_EXHAUSTED: f"{_WIDEN} Or delete a pod that has one of its addresses.",
    ReasonCode.ADDRESS_TAKEN: "Delete the pod that has {what}, or give this one another address.",
    ReasonCode.NAMESPACE_LIMIT: "Raise the maxPerNamespace of subnet {what}, or delete one of the namespace's pods.",
    ReasonCode.MAC_TAKEN: "Delete the pod that has {what}, or give this one another MAC address.",
    ReasonCode.VLAN_TAKEN: (
        f"A NIC carries a VLAN id once. Delete a pod that has {{what}}, use another vlanId, {_NODES}."
    ),
    ReasonCode.PARENT_TAKEN: (
        f"Delete the pods that use NIC {{what}} in a way that rules this out, name another NIC, {_NODES}."
    ),
    ReasonCode.INSUFFICIENT_BANDWIDTH: f"Claim less bandwidth, delete a pod that has some of {{what}}'s, {_NODES}.",
    ReasonCode.INSUFFICIENT_CPU: f"Request less CPU, delete a pod that has some, {_NODES}.",
    ReasonCode.INSUFFICIENT_MEMORY: f"Request less memory, delete a pod that has some, {_NODES}.",
    ReasonCode.INSUFFICIENT_RESOURCE: f"Request less {{what}}, delete a pod that has some, {_NODES}.",
    ReasonCode.TOO_MANY_PODS: f"Delete a pod, raise the kubelet's maxPods, {_NODES}.",
    ReasonCode.INSUFFICIENT_DEVICES: (
        f"Delete a pod that has such devices, ask for fewer in {{what}}, {_NODES} that have them."
    ),
    ReasonCode.DEVICE_CONFLICT: "Delete a pod that has such devices, or loosen the constraints of {what}.",
    ReasonCode.CLAIM_IN_USE: (
        "Delete the pod that has ResourceClaim {what}, or use a template, which gives each pod its own."
    ),
    ReasonCode.CLAIM_ELSEWHERE: (
        "Let the pod go where ResourceClaim {what} is allocated, or give it a claim of its own."
    ),
    ReasonCode.HOST_PORT: f"Delete a pod that has host port {{what}}, use another, {_NODES}.",
    ReasonCode.POD_AFFINITY: "Start the pods that its podAffinity names, on nodes where it fits too.",
    ReasonCode.POD_ANTI_AFFINITY: f"Make the podAntiAffinity, its own or its neighbours', a preference, {_NODES}.",
    ReasonCode.TOPOLOGY_SPREAD: "Make room in the emptiest value of {what}, or raise the constraint's maxSkew.",
    ReasonCode.VOLUME_IN_USE: "Delete the pod that uses volume claim {what}.",
    ReasonCode.VOLUME_LIMIT: f"Delete a pod that has volumes of {{what}}, {_NODES}.",
}
"""For what other pods cause."""
ADVICE_IF_NEVER_FITS = {
    ReasonCode.SUBNET_EXHAUSTED: f"There is no room for even this one pod. {_WIDEN}",
    ReasonCode.SUBNET_UNDECLARED: f"Apply a Subnet whose cidr is {{what}}, or correct the range in the claim; {_LOOK}.",
    ReasonCode.SUBNET_UNREACHABLE: "Widen the clusters, nodeSelector or namespaces of Subnet {what}, or use another.",
    ReasonCode.ADDRESS_RESERVED: (
        "Give the pod another address, or change the Subnet or config that sets this one aside."
    ),
    ReasonCode.STILL_ATTACHED: "Wait until that pod has ended and its node has confirmed that. Only if the node is "
    "dead, run `moorline release --node`.",
    ReasonCode.OWNER_UNVERIFIED: "Let KubeVirt make a VM's pods, and use an IPAMClaim only for its VM and network.",
    ReasonCode.MIGRATION_REFUSED: "Stop the VM and start it again instead. It keeps what addresses it can.",
    ReasonCode.VLAN_RESERVED: "Use another id, or add the namespace to the pool: `moorline get vlanpools`.",
    ReasonCode.HUB_RECOVERING: "Nothing is wrong with the pod. It goes on when cluster {what} answers, or is retired.",
    ReasonCode.WORK_BUDGET: "Ask for fewer devices or use simpler selectors, so that the pod takes less work to fit.",
    ReasonCode.UNREADABLE: "Correct or delete {what}. The agent's log says what is wrong with it.",
    ReasonCode.GRANT_PENDING: "That takes a moment. If it lasts, see whether the ipam service runs: `moorline doctor`.",
    ReasonCode.VLAN_TAKEN: "The nodes use {what} themselves, or the pod asks for it twice: use another vlanId.",
    ReasonCode.NO_PARENT: "Check the config's master and vlanId against the node driver's --parent, --vlans and "
    "--plugin, and that the driver runs: `moorline doctor`.",
    ReasonCode.NO_CARRIER: "Check the cable and the switch port of {what}. The pod is placed when the link is back.",
    ReasonCode.MTU_TOO_SMALL: "Lower the config's mtu, or raise the MTU of {what} on the nodes.",
    ReasonCode.BRIDGE_MISSING: "Make bridge {what} on the nodes with an uplink, or set isGateway so that they route.",
    ReasonCode.NODE_FORBIDS: "Take {what} out of the config, or change the nodes. What a node allows is set by its "
    "driver's --plugin, --ipam and --vlans, and by the tuning allowlist.",
    ReasonCode.HOST_NIC: "Give the node drivers --share-host-nic, or name another NIC than {what} as the master.",
    ReasonCode.NEEDS_MULTUS: "Install Multus on the nodes, or change the NetworkAttachmentDefinition.",
    ReasonCode.DEFINITION_MISSING: "Apply NetworkAttachmentDefinition {what}, or correct the pod's annotation.",
    ReasonCode.RESOURCE_UNREQUESTED: "Replace the pod. The new one is given a request for {what}.",
    ReasonCode.CLAIM_UNLISTED: "See that the webhooks work, with `moorline doctor`. Then replace the pod.",
    ReasonCode.INSUFFICIENT_BANDWIDTH: "Claim less bandwidth, or add nodes with faster NICs.",
    ReasonCode.INSUFFICIENT_CPU: "Request less CPU, or add larger nodes.",
    ReasonCode.INSUFFICIENT_MEMORY: "Request less memory, or add larger nodes.",
    ReasonCode.INSUFFICIENT_RESOURCE: "Request less {what}, or add nodes that have enough.",
    ReasonCode.INSUFFICIENT_DEVICES: "Check the count and selectors of {what} against "
    "`kubectl get resourceslices -o yaml`, or add nodes that have such devices.",
    ReasonCode.DEVICE_CONFLICT: "Loosen the constraints of {what}, or add nodes whose devices meet them.",
    ReasonCode.DEVICE_TAINT: "Give the claim's request a toleration for {what}, or take the taint off the device; "
    "`kubectl get devicetaintrules` may show who put it there.",
    ReasonCode.SEARCH_BUDGET: "Narrow {what} with selectors, so that there are fewer combinations to try.",
    ReasonCode.POOL_INCOMPLETE: "See why the driver of pool {what} has not published all its slices.",
    ReasonCode.CLASS_MISSING: "Apply DeviceClass {what}, or correct the claim's deviceClassName.",
    ReasonCode.CLAIM_MISSING: "Apply {what} in the pod's namespace, or correct the name in the pod's resourceClaims.",
    ReasonCode.CORDONED: "Open a node with `kubectl uncordon`.",
    ReasonCode.TAINT: "Give the pod a toleration for {what}, or take the taint off a node.",
    ReasonCode.NODE_AFFINITY: "Check the pod's nodeSelector and affinity against `kubectl get nodes --show-labels`.",
    ReasonCode.VOLUME_UNBOUND: "See why the volume claim is not bound: `kubectl describe pvc`.",
    ReasonCode.VOLUME_AFFINITY: "Add a node where volume {what} is, or let the pod use those that are there.",
    ReasonCode.VOLUME_UNAVAILABLE: "Make a PersistentVolume that matches volume claim {what}, or check the provisioner "
    "and allowedTopologies of its StorageClass.",
    ReasonCode.VOLUME_CAPACITY: "Ask for less in volume claim {what}, or add storage: "
    "`kubectl get csistoragecapacities -A` shows what is left.",
    ReasonCode.NODE_FEATURE: "Upgrade a node's kubelet or turn on its feature gate for {what}, or do without that.",
    ReasonCode.AWAITING_VICTIMS: "Wait: the pod is bound when they have ended, and their nodes have confirmed that.",
    ReasonCode.AWAITING_VOLUME: "Wait. If it lasts, see what the provisioner says: `kubectl describe pvc`.",
    ReasonCode.AWAITING_DEVICE: "Wait. If it lasts, see what the driver says: `kubectl describe resourceclaim`.",
    ReasonCode.OLDER_REVISION: "See how far the rollout is: `kubectl rollout status`. It needs no outage if the new "
    "pods get another VLAN or address, or for a VLAN, another node.",
    ReasonCode.TOO_FAR: "Raise the pod's geo-location.max-distance-km, or label the nodes with their geo-location.",
    ReasonCode.BATTERY: "Lower the pod's battery.min-level or battery.min-capacity-mah, or wait for a node to charge.",
    ReasonCode.GATED: "Remove scheduling gate {what} from the pod, or wait for whatever set it.",
    ReasonCode.NO_NODES: "Add nodes, or a node group that the agent may scale.",
    ReasonCode.NO_CLUSTERS: "Start an agent for a cluster; `moorline get clusters` then lists it.",
    ReasonCode.CLUSTER_EXCLUDED: (
        f"Check the pod's {names.CLUSTERS} and cluster-selector against `moorline get clusters`."
    ),
    ReasonCode.CLUSTER_CORDONED: "Run `moorline uncordon {what}`.",
    ReasonCode.TIED_ELSEWHERE: "Make room in {what}. An application, a claim or a required affinity or spread ties it.",
    ReasonCode.CLUSTER_REFUSED: "Mend that in the cluster. The pod is tried there again by itself, within two minutes.",
}
"""For what would hold even on an empty cluster."""
_MOST_REMEDIES = 4


def next_steps(conclusion: Conclusion, explanation: Explanation) -> list[str]:
    """Returns what the operator can do, each step once."""
    return list(dict.fromkeys((*_for_situation(conclusion, explanation), *_for_silence(conclusion, explanation))))


def _for_situation(conclusion: Conclusion, explanation: Explanation) -> Iterator[str]:
    is_full = conclusion.situation == "full"
    remedies = ADVICE_IF_NEVER_FITS | ADVICE_IF_FULL if is_full else ADVICE_IF_FULL | ADVICE_IF_NEVER_FITS
    known = [shortage for shortage in conclusion.shortages if shortage.code in remedies]
    yield from (remedies[shortage.code].format(what=shortage.what) for shortage in known[:_MOST_REMEDIES])
    if is_full:
        yield "Or wait: the pod is placed by itself as soon as there is room."
    elif conclusion.cause is Cause.NODE_COMING:
        yield "Wait: the pod is placed when the node is ready. `moorline get groups` shows how far that is."
        yield "If the node does not come in time, another group is tried."
    elif conclusion.cause is Cause.INVALID:
        yield "Correct the manifest. `moorline check -f FILE` shows the line."
        yield "Then apply it again. A pod that was made in a cluster has to be made anew."
    could_grow = any(verdict.groups and verdict.more_nodes_help for verdict in explanation.clusters)
    if could_grow and conclusion.situation in ("full", "never-fits"):
        yield "A node group could add a node, once what its line above names is changed."


def _for_silence(conclusion: Conclusion, explanation: Explanation) -> Iterator[str]:
    obstacles = [obstacle for verdict in explanation.clusters for obstacle in verdict.obstacles]
    occupants = [occupant for scarcity in explanation.addresses for occupant in scarcity.occupants]
    occupants += [occupant for obstacle in obstacles for occupant in obstacle.occupants]
    if any(pod.owner and pod.node for scarcity in explanation.addresses for pod in scarcity.occupants):
        yield "Deleting a pod frees no address that its StatefulSet or VM keeps: scale down or delete that owner."
    for pod in occupants:
        if pod.kept_by:
            yield f"{pod.holds} is freed when {pod.kept_by} is deleted or scaled away."
        elif not pod.node:
            yield f"whereabouts' reconciler frees {pod.holds}. Or remove its IPPool entry and its reservation yourself."
        elif pod.ended:
            command = shlex.join(["moorline", "release", "--node", pod.node, "--cluster", pod.cluster])
            yield f"Node {pod.node} has yet to confirm that a pod is gone. Only if that node is dead, run `{command}`."
    for cluster in conclusion.silent:
        yield f"See whether the agent of cluster {cluster} runs and reaches NATS: `moorline doctor`."
        if conclusion.situation == "cluster-silent":
            yield f"Only if that cluster is gone for good, run `{shlex.join(['moorline', 'retire', cluster])}`."
