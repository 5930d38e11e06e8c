"""Lists every NATS subject, with the types of its request and reply.

Whatever concerns one cluster is under `moorline.cluster.NAME` (sent to it) or `moorline.site.NAME` (sent by it), so
that credentials can be limited to one cluster.
"""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from moorline_common import messages as m

Q = TypeVar("Q")
R = TypeVar("R")
_SPECIAL = re.compile(r"[^a-zA-Z0-9-]")


def token(text: str) -> str:
    """Escapes any text into one token of a subject or key, so that its dots and wildcards have no effect."""
    return _SPECIAL.sub(lambda match: "".join(f"_{byte:02x}" for byte in match[0].encode()), text) or "_"


def untoken(text: str) -> str:
    """Returns the text that `token` escaped."""
    escapes = re.compile(rb"_([0-9a-f]{2})?")
    return escapes.sub(lambda match: bytes.fromhex((match[1] or b"").decode()), text.encode()).decode(errors="replace")


@dataclass(frozen=True)
class Topic(Generic[Q]):
    """A subject on which messages are published, with no reply."""

    pattern: str
    """Each `*` is filled with a name."""
    message: type[Q]

    def subject(self, *names: str) -> str:
        """Returns the subject with the names filled in, in order. Any further `*` stays a wildcard."""
        given = iter(map(token, names))
        return ".".join(next(given, "*") if part == "*" else part for part in self.pattern.split("."))

    def names(self, subject: str) -> list[str]:
        """Returns the names that fill the pattern's wildcards in `subject`."""
        pairs = zip(self.pattern.split("."), subject.split("."), strict=True)
        return [untoken(actual) for expected, actual in pairs if expected == "*"]


@dataclass(frozen=True)
class Call(Topic[Q], Generic[Q, R]):
    """A subject on which each request gets a reply."""

    reply: type[R]
    responder: str
    deadline: float = 5.0
    perishable: bool = False
    """Whether a delayed request is refused. It carries a user's command, which may no longer be wanted."""


def part_subject(subject: str) -> str:
    """Returns the subject that carries the parts of a large request or reply on `subject`."""
    return f"{subject.rpartition('.')[0]}.part"


SUBMIT = Call("moorline.hub.submit", m.Submit, m.Receipts, "scheduler", deadline=20, perishable=True)
DELETE = Call("moorline.hub.delete", m.Delete, m.Receipts, "scheduler", deadline=20, perishable=True)
LIST_PODS = Call("moorline.hub.pods", m.ListPods, m.PodPage, "scheduler", deadline=8)
LIST_CLUSTERS = Call("moorline.hub.clusters", m.Empty, m.Clusters, "scheduler")
EXPLAIN = Call("moorline.hub.explain", m.Explain, m.Explanation, "scheduler", deadline=10)
RETIRE_PODS = Call("moorline.hub.retire", m.Retire, m.Receipts, "scheduler", deadline=60, perishable=True)
READMIT = Call("moorline.hub.readmit", m.Readmit, m.Receipts, "scheduler", perishable=True)
CORDON = Call("moorline.hub.cordon", m.Cordon, m.Receipts, "scheduler", perishable=True)
LIST_OBJECTS = Call("moorline.hub.objects", m.ListObjects, m.ObjectPage, "scheduler", deadline=8)
PREVIEW = Call("moorline.hub.preview", m.Preview, m.Previewed, "scheduler", deadline=60)
HUB_OVERVIEW = Call("moorline.hub.overview", m.Empty, m.HubOverview, "scheduler")
HUB_HIGHLIGHTS = Call("moorline.hub.highlights", m.Empty, m.Highlights, "scheduler")
FIND_HUB_PODS = Call("moorline.hub.find-pods", m.FindPods, m.Listing[m.PodRow], "scheduler")
FIND_HUB_REASONS = Call("moorline.hub.find-reasons", m.Window, m.Listing[m.Waiting], "scheduler")
FIND_HUB_WORKLOADS = Call("moorline.hub.find-workloads", m.FindWorkloads, m.Listing[m.WorkloadRow], "scheduler")
ABOUT_SCHEDULER = Call("moorline.hub.about", m.Empty, m.About, "scheduler")
PRESENCE = Topic("moorline.hub.presence", m.Presence)

APPLY_SUBNETS = Call("moorline.ipam.apply", m.ApplySubnets, m.Receipts, "ipam service", deadline=20, perishable=True)
DELETE_SUBNETS = Call("moorline.ipam.delete", m.Delete, m.Receipts, "ipam service", deadline=20, perishable=True)
APPLY_VLAN_POOLS = Call(
    "moorline.ipam.apply-vlan-pools", m.ApplyVlanPools, m.Receipts, "ipam service", deadline=20, perishable=True
)
DELETE_VLAN_POOLS = Call(
    "moorline.ipam.delete-vlan-pools", m.Delete, m.Receipts, "ipam service", deadline=20, perishable=True
)
HISTORY = Call("moorline.ipam.history", m.FindHistory, m.History, "ipam service", deadline=30)
LIST_SUBNETS = Call("moorline.ipam.subnets", m.Empty, m.Subnets, "ipam service")
RETIRE_GRANTS = Call("moorline.ipam.retire", m.Retire, m.Empty, "ipam service", deadline=20, perishable=True)
BOOKS = Call("moorline.ipam.books", m.Empty, m.Books, "ipam service")
HEARD = Topic("moorline.ipam.heard", m.Heard)
ABOUT_IPAM = Call("moorline.ipam.about", m.Empty, m.About, "ipam service")

HISTORY_STREAM, HISTORY_RECORDS = "moorline-history", "moorline.history"
"""The JetStream stream that only the ipam service writes, and its subject."""

ROLL_CALL = Topic("moorline.fleet.roll-call", m.Empty)
CHECKPOINT = Topic("moorline.fleet.checkpoint", m.Checkpoint)
ROUTERS = Topic("moorline.fleet.routers", m.Routers)
CAPACITY = Topic("moorline.fleet.capacity", m.Capacity)

JOIN = Call("moorline.site.*.join", m.Join, m.Joined, "scheduler or ipam service")
HEARTBEAT = Topic("moorline.site.*.heartbeat", m.Heartbeat)
REPORT = Call("moorline.site.*.report", m.Standings, m.Orders, "ipam service", deadline=5)
ADD_HISTORY = Call("moorline.site.*.history", m.AddHistory, m.Empty, "ipam service", deadline=10)

SAMPLE = Call("moorline.cluster.*.sample", m.Sample, m.Sampled, "agent", deadline=2)
COMMIT = Call("moorline.cluster.*.commit", m.Commit, m.Outcomes, "agent", deadline=15)
SETTLE = Call("moorline.cluster.*.settle", m.Attempts, m.Outcomes, "agent", deadline=15)
RECORDED = Call("moorline.cluster.*.recorded", m.Attempts, m.Empty, "agent")
INSPECT = Call("moorline.cluster.*.inspect", m.Attempts, m.Outcomes, "agent")
TENANTS = Call("moorline.cluster.*.tenants", m.ListTenants, m.Tenants, "agent", deadline=2)
REMOVE = Call("moorline.cluster.*.remove", m.Attempts, m.Outcomes, "agent", deadline=15)
FIND_ROOM = Call("moorline.cluster.*.room", m.FindRoom, m.Room, "agent", deadline=3)
DELIVER = Call("moorline.cluster.*.deliver", m.Deliver, m.ObjectStates, "agent", deadline=15)
OBJECT_STATES = Call("moorline.cluster.*.states", m.ListStates, m.ObjectStates, "agent")
HELD_ORDERS = Call("moorline.cluster.*.orders", m.ListOrders, m.HeldOrders, "agent", deadline=15)
WORKLOAD_PODS = Call("moorline.cluster.*.pods", m.ListPods, m.PodPage, "agent", deadline=2)
OFFER = Call("moorline.cluster.*.offer", m.Demands, m.Prospects, "agent", deadline=10)
GROW = Call("moorline.cluster.*.grow", m.Demands, m.Prospects, "agent", deadline=15)
GROUPS = Call("moorline.cluster.*.groups", m.Empty, m.Groups, "agent")
DIAGNOSE = Call("moorline.cluster.*.diagnose", m.Diagnose, m.Diagnosed, "agent")
HOLDERS = Call("moorline.cluster.*.holders", m.FindHolders, m.Holders, "agent", deadline=3)
RECENT_HISTORY = Call("moorline.cluster.*.history", m.FindHistory, m.History, "agent", deadline=5)
SURVEY = Call("moorline.cluster.*.survey", m.Empty, m.Survey, "agent")
CLUSTER_OVERVIEW = Call("moorline.cluster.*.overview", m.Empty, m.ClusterOverview, "agent")
CLUSTER_HIGHLIGHTS = Call("moorline.cluster.*.highlights", m.Empty, m.Highlights, "agent")
FIND_PODS = Call("moorline.cluster.*.find-pods", m.FindPods, m.Listing[m.PodRow], "agent")
FIND_REASONS = Call("moorline.cluster.*.find-reasons", m.Window, m.Listing[m.Waiting], "agent")
FIND_WORKLOADS = Call("moorline.cluster.*.find-workloads", m.FindWorkloads, m.Listing[m.WorkloadRow], "agent")
FIND_NODES = Call("moorline.cluster.*.find-nodes", m.FindNodes, m.Listing[m.NodeRow], "agent")
FIND_INTERFACES = Call("moorline.cluster.*.find-interfaces", m.FindInterfaces, m.Listing[m.HolderReport], "agent")
LIST_NODES = Call("moorline.cluster.*.nodes", m.ListNodes, m.NodePage, "agent")
ABOUT_AGENT = Call("moorline.cluster.*.about", m.Empty, m.About, "agent")
RELEASE_NODE = Call("moorline.cluster.*.release-node", m.ReleaseNode, m.Receipts, "agent", deadline=60, perishable=True)
RELEASE_ADDRESSES = Call(
    "moorline.cluster.*.release-addresses", m.ReleaseAddresses, m.ReleasedAddresses, "agent", perishable=True
)
ARBITRATE = Call("moorline.cluster.*.arbitrate", m.Arbitrate, m.Ruling, "agent", deadline=2)
HAS_NAMESPACE = Call("moorline.cluster.*.namespace", m.Reference, m.Found, "agent", deadline=2)

ATTACHED = Call("moorline.cluster.*.node.*.attached", m.Attached, m.Empty, "agent")
CONFLICT = Call("moorline.cluster.*.node.*.conflict", m.ConflictReport, m.ConflictAnswer, "agent", deadline=10)
FOUND = Call("moorline.cluster.*.node.*.found", m.FoundAddresses, m.Adoption, "agent", deadline=10)
PROBE = Call("moorline.cluster.*.node.*.probe", m.Probe, m.Probed, "node driver", deadline=15)
RELEASED = Topic("moorline.cluster.*.node.*.released", m.ClaimOnNode)
RELEASE = Call("moorline.cluster.*.node.*.release", m.ClaimOnNode, m.ReleaseAnswer, "node driver", deadline=2)
TAKE_OVER = Call("moorline.cluster.*.node.*.take-over", m.ClaimOnNode, m.Empty, "node driver")
NODE_HOLDINGS = Call("moorline.cluster.*.node.*.holdings", m.Empty, m.NodeHoldings, "node driver", deadline=2)
DRIVER_HEALTH = Call("moorline.cluster.*.node.*.health", m.Empty, m.DriverHealth, "node driver", deadline=2)

SIMULATED_API = Call("moorline.cluster.*.simulated-api", m.ApiCall, m.ApiResult, "simulated cluster", deadline=10)

CONFINABLE: tuple[Call[Any, Any], ...] = (SUBMIT, DELETE, PREVIEW, LIST_OBJECTS, LIST_PODS, EXPLAIN)
"""A confined submitter sends these on `confined` subjects instead."""


def confined(call: Call[Q, R]) -> Call[Q, R]:
    """Returns the call on a subject that names a submitter's namespaces and clusters, so that NATS vouches for them."""
    return dataclasses.replace(call, pattern=f"moorline.confined.*.*.{call.pattern.rpartition('.')[2]}")
