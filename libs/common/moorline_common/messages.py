"""Every message on the bus. `subjects` says where each one goes."""

from typing import Literal, TypeAlias

from moorline_model.addresses import AddressSet
from moorline_model.bundles import Bundle
from moorline_model.codec import Json, Record
from moorline_model.grants import Order, Standing
from moorline_model.leases import Attachment, Lease
from moorline_model.mentions import Mention
from moorline_model.meta import Key
from moorline_model.obstacles import Obstacle, Scarcity
from moorline_model.reports import GroupReport, GroupVerdict, Holdings, PodReport, Report, Shortage, Timings
from moorline_model.segments import FixedUse
from moorline_model.shortages import Invalid, NoFit
from moorline_model.subnets import Subnet


class Empty(Record, frozen=True):
    pass


class Parcel(Record, frozen=True):
    """Names the parts of a message or record that is too large for NATS."""

    id: str
    count: int


class Part(Record, frozen=True):
    parcel: str
    number: int
    data: bytes = b""


class Problem(Record, frozen=True):
    """The one error reply. The request may or may not have had an effect, unless the code says otherwise."""

    code: Literal["bad-request", "newer-version", "refused", "unavailable", "internal"]
    message: str
    parcel: Parcel | None = None
    """Set if the real message comes in parts."""
    untouched: bool = False
    """The request had no effect, and can be sent again at once."""


# Users and the hub


class Reference(Record, frozen=True):
    kind: str
    namespace: str
    name: str


class Receipt(Record, frozen=True):
    object: Reference
    result: Literal["created", "configured", "unchanged", "deleted", "absent", "refused", "kept"]
    message: str = ""


class Receipts(Record, frozen=True):
    receipts: tuple[Receipt, ...]


class Stamp(Record, frozen=True):
    """Where the hub's store and clock stood. A request that carries one cannot undo what was done later."""

    revision: int
    time: float


class Submit(Record, frozen=True):
    objects: tuple[Json, ...]
    stamp: Stamp | None = None


class Delete(Record, frozen=True):
    objects: tuple[Reference, ...]
    stamp: Stamp | None = None


class Found(Record, frozen=True):
    exists: bool


class ListPods(Record, frozen=True):
    after: Key | None = None
    only: tuple[Key, ...] | None = None


class PodEntry(Record, frozen=True):
    report: PodReport
    labels: dict[str, str] = {}
    timings: Timings | None = None
    considered: bool = True
    """False while a pending pod still waits for its first verdict."""


class PodPage(Record, frozen=True):
    pods: tuple[PodEntry, ...]
    more: bool = False
    stamp: Stamp | None = None


class Explain(Record, frozen=True):
    pod: Key
    cluster: str | None = None


class ClusterVerdict(Report, frozen=True):
    cluster: str
    verdict: Literal["fits", "no-fit", "invalid", "silent"]
    reason: str | None = None
    shortages: tuple[Shortage, ...] = ()
    more_nodes_help: bool | None = None
    groups: tuple[GroupVerdict, ...] = ()
    nodes: tuple[str, ...] = ()
    """A few that fit."""
    obstacles: tuple[Obstacle, ...] = ()
    lasting: tuple[Shortage, ...] = ()
    """What would be short even if the cluster were empty."""

    @staticmethod
    def of(cluster: str, miss: NoFit) -> "ClusterVerdict":
        return ClusterVerdict(cluster, "no-fit", miss.summary, miss.shortages, miss.more_nodes_help)


class Explanation(Record, frozen=True):
    pod: PodReport
    clusters: tuple[ClusterVerdict, ...]
    """Once the pod has been committed to one, only that, and only if it is silent."""
    addresses: tuple[Scarcity, ...] = ()


class ClusterReport(Report, frozen=True):
    name: str
    state: Literal["ready", "silent", "retired"]
    nodes: int | None
    pods: int | None
    labels: dict[str, str]


class Clusters(Record, frozen=True):
    clusters: tuple[ClusterReport, ...]
    awaited: tuple[str, ...] = ()
    """While the hub is recovering, the clusters that have yet to say what they hold."""


class ApplySubnets(Record, frozen=True):
    subnets: tuple[Subnet, ...]


class Share(Report, frozen=True):
    cluster: str
    granted: int
    used: int


class SubnetReport(Report, frozen=True):
    name: str
    cidr: str
    network: str
    total: int
    granted: int
    used: int
    free: int
    held: int
    """Used, by pods that have ended on nodes that do not answer."""
    clusters: tuple[Share, ...]
    waiting_for: tuple[str, ...]
    """The clusters that must report before anything more is granted."""


class Subnets(Record, frozen=True):
    subnets: tuple[SubnetReport, ...]


class FindHolders(Record, frozen=True):
    """Every condition that is given must hold."""

    network: str | None = None
    addresses: AddressSet | None = None
    vlan: int | None = None
    node: str | None = None
    after: Key | None = None

    def matches(self, attachment: Attachment) -> bool:
        return (
            self.network in (None, attachment.network)
            and self.vlan in (None, attachment.vlan)
            and (self.addresses is None or any(each.number in self.addresses for each in attachment.addresses))
        )


class Holder(Record, frozen=True):
    claim: Key
    claim_uid: str
    lease: Lease
    ended: bool
    """The pod is gone or finished, and the node has yet to confirm it."""
    fixed: tuple[FixedUse, ...] = ()
    submitted: bool = False
    """The pod came through the hub."""


class Holders(Record, frozen=True):
    holders: tuple[Holder, ...]
    more: bool = False


class Retire(Record, frozen=True):
    cluster: str
    force: bool = False


class Readmit(Record, frozen=True):
    cluster: str


class Books(Record, frozen=True):
    """The hub's grants, by address space and cluster, and the Subnets."""

    grants: dict[str, dict[str, AddressSet]]
    subnets: tuple[Subnet, ...]


class Survey(Record, frozen=True):
    """A cluster's own record of its grants, by address space, and its nodes that have a driver."""

    grants: dict[str, AddressSet]
    nodes: tuple[str, ...]


class NodeHoldings(Record, frozen=True):
    """The leases that a node has prepared, by claim UID."""

    leases: dict[str, Lease]


class ReleaseNode(Record, frozen=True):
    node: str
    force: bool = False


# Schedulers among themselves


class Presence(Record, frozen=True):
    scheduler: str
    leaving: bool = False


# An agent and the hub


class Checkpoint(Record, frozen=True):
    """How far the hub's store had come. Sites remember the last that they heard, which exposes an older store."""

    era: str
    counter: int
    sites: tuple[str, ...] = ()


class Join(Record, frozen=True):
    uid: str
    """Of the cluster's kube-system namespace."""
    heard: Checkpoint | None = None


class Joined(Record, frozen=True):
    checkpoint: Checkpoint | None = None


class Heartbeat(Record, frozen=True):
    term: str
    """New each time an agent starts to lead."""
    sequence: int
    labels: dict[str, str] = {}
    nodes: int = 0
    pods: int = 0
    openings: int = 0
    arrivals: int = 0
    changed: tuple[Key, ...] = ()
    """Fleet pods that changed since the heartbeat before. After a gap in `sequence`, any may have."""
    leaving: bool = False
    groups: int = 0
    """The node groups that the agent scales."""
    era: str | None = None
    """The hub's era in which the agent last joined."""


class Shape(Record, frozen=True):
    """One pod that stands for all like it."""

    bundle: Bundle
    limit: int
    hurried: bool = False
    """It is one of a crowd, and has no preference: nodes that were not offered a moment ago come first."""


class Sample(Record, frozen=True):
    shapes: tuple[Shape, ...]
    exhaustive: bool = False
    """No cluster offered a node at first: look at every node, and ask for addresses if only they are missing."""


class Candidate(Record, frozen=True):
    node: str
    score: float
    last_pod_added: float = 0


class Candidates(Record, frozen=True, tag="candidates"):
    nodes: tuple[Candidate, ...]
    tier: int = 0
    fixed: tuple[FixedUse, ...] = ()
    """What the pod would hold there, and no submitted pod may hold in another cluster."""


Answer: TypeAlias = Candidates | NoFit | Invalid


class Ticket(Record, frozen=True):
    """Lets its bearer commit for a short while, and only to the agent's term that issued it."""

    term: str
    issued: float


class Sampled(Record, frozen=True):
    ticket: Ticket
    answers: tuple[Answer, ...]
    """For the first shapes. Those that the agent had no time for are to be asked about again."""


class Attempt(Record, frozen=True):
    workload: str
    number: int
    pod: Key


class Decision(Record, frozen=True):
    attempt: Attempt
    bundle: Bundle
    nodes: tuple[str, ...]
    """Tried in order."""
    anywhere: bool = False
    """If others have taken those meanwhile, the cluster's best node will do."""


class Commit(Record, frozen=True):
    ticket: Ticket
    decisions: tuple[Decision, ...]


class Done(Record, frozen=True, tag="done"):
    node: str
    holdings: Holdings
    timings: Timings | None = None
    phase: str = "Pending"
    """The pod's, or `Deleted` while what it held is being released."""
    note: str = ""
    """Why the pod failed, or what its release waits for."""
    fixed: tuple[FixedUse, ...] = ()


class Refused(Record, frozen=True, tag="refused"):
    """The pod is not in the cluster, and this attempt will never put it there."""

    objection: str = ""
    """Set if the cluster would refuse it again although it fits, as on a quota."""


class Unknown(Record, frozen=True, tag="unknown"):
    reason: str


class Gone(Record, frozen=True, tag="gone"):
    """The pod was bound once, and is no longer there. It holds nothing."""


Outcome: TypeAlias = Done | Refused | Unknown | Gone


class Attempts(Record, frozen=True):
    attempts: tuple[Attempt, ...]


class Outcomes(Record, frozen=True):
    outcomes: tuple[Outcome, ...]


class ListTenants(Record, frozen=True):
    after: Key | None = None
    with_history: bool = False


class Tenant(Record, frozen=True):
    """A fleet pod that is bound in a cluster."""

    key: Key
    workload: str
    labels: dict[str, str] = {}
    claims: tuple[str, ...] = ()
    fixed: tuple[FixedUse, ...] = ()
    deleting: bool = False
    created: float = 0


class RunHistory(Record, frozen=True):
    """The workloads that were bound in a cluster, whether or not they are still there."""

    nonces: tuple[str, ...] = ()
    """The random halves of their ids."""
    since: float = 0
    """Those that were bound before this time are forgotten."""


class Tenants(Record, frozen=True):
    pods: tuple[Tenant, ...]
    more: bool = False
    history: RunHistory = RunHistory()
    """On the last page, if it was asked for."""


class Diagnose(Record, frozen=True):
    pod: Key
    bundle: Bundle | None = None
    """Without one, it is about the cluster's own pod of that name."""


class Diagnosed(Record, frozen=True):
    verdict: ClusterVerdict | None = None
    addresses: dict[str, FindHolders] = {}
    """For each shortage of addresses, how to find their holders."""
    pod: PodReport | None = None
    """The cluster's own, if it has one."""
    fixed: tuple[FixedUse, ...] = ()


class Demand(Record, frozen=True):
    """Pods of one shape that fit no node."""

    bundle: Bundle
    pods: dict[str, str]
    """From a workload's id to its pod's name, most urgent first."""


class Demands(Record, frozen=True):
    scheduler: str
    demands: tuple[Demand, ...]
    earmarked: dict[str, AddressSet] = {}
    """By address space: what pods that wait for other clusters' nodes will take."""


class Prospect(Record, frozen=True):
    groups: dict[str, str] = {}
    """By workload: the group of the node that it would get, or nothing for a node that is there."""
    rank: tuple[float, ...] = ()
    """Lower is better."""
    verdicts: tuple[GroupVerdict, ...] = ()
    """For the other pods."""


class Prospects(Record, frozen=True):
    prospects: tuple[Prospect, ...]
    earmarked: dict[str, AddressSet] = {}


class Groups(Record, frozen=True):
    groups: tuple[GroupReport, ...] = ()
    scaling: bool = False


class Standings(Record, frozen=True):
    """By address space."""

    spaces: dict[str, Standing]
    era: str | None = None
    """The hub's era in which the agent last joined."""


class Orders(Record, frozen=True):
    spaces: dict[str, Order]


class Routers(Record, frozen=True):
    """The routers that submitted claims, templates and classes name. A cluster keeps them from its own pods too."""

    mentions: tuple[Mention, ...] = ()


class Capacity(Record, frozen=True):
    """The subnets of one address space, published when they or their use change. Agents answer with a report."""

    network: str
    subnets: tuple[SubnetReport, ...]


# An agent and its nodes


class ClaimOnNode(Record, frozen=True):
    claim: Key
    claim_uid: str
    pod_uid: str


class Interface(Record, frozen=True):
    name: str
    hardware_address: str
    addresses: tuple[str, ...]


class Attached(Record, frozen=True):
    subject: ClaimOnNode
    interfaces: tuple[Interface, ...]


class ReleaseAnswer(Record, frozen=True):
    gone: bool
    """The node has no interface from this lease, and will refuse it from now on."""


# A simulated cluster's API, for its node drivers


class ApiCall(Record, frozen=True):
    verb: Literal["list", "watch", "get", "create", "update", "update-status", "bind", "delete"]
    kind: str
    key: Key = ("", "")
    body: Json = {}


class ApiResult(Record, frozen=True):
    status: int = 200
    message: str = ""
    objects: tuple[Json, ...] = ()
    deleted: tuple[bool, ...] = ()
    version: str = ""
    more: bool = False


# The ui and the doctor. Each reply stays small, however large the fleet


class WaitingPod(Record, frozen=True):
    pod: Key
    labels: dict[str, str] = {}
    more_labels: int = 0


class Waiting(Record, frozen=True):
    """Pods that wait for the same reason."""

    state: str
    reason: str
    count: int
    examples: tuple[WaitingPod, ...]


class Backlog(Record, frozen=True):
    pods: int = 0
    reasons: tuple[Waiting, ...] = ()
    """The commonest."""


class HubOverview(Record, frozen=True):
    submitted: int
    backlog: Backlog
    duplicates: dict[str, tuple[str, ...]] = {}
    """By `NAMESPACE/NAME`, the clusters of each pod that runs more than once."""


class VlanUse(Record, frozen=True, order=True):
    parent: str
    vlan: int
    pod: Key


class NodeVlans(Record, frozen=True):
    node: str
    count: int
    lowest: tuple[VlanUse, ...]


class PhaseTimes(Record, frozen=True):
    """A histogram of one commit phase, since the agent started."""

    seconds: float
    count: int
    within: tuple[tuple[float, int], ...]
    """For each bound in seconds, the commits that took no longer."""


class ClusterOverview(Record, frozen=True):
    backlog: Backlog
    """Of the pods that were made in the cluster, which the hub does not know."""
    vlans: int
    vlan_nodes: int
    busiest: tuple[NodeVlans, ...]
    phases: dict[str, PhaseTimes]


class About(Record, frozen=True):
    version: str
    credentials_expire: float | None = None


class ListNodes(Record, frozen=True):
    after: str = ""


class NodeEntry(Record, frozen=True):
    name: str
    state: Literal["ready", "not-ready", "no-kubelet"]
    nics: int


class NodePage(Record, frozen=True):
    nodes: tuple[NodeEntry, ...]
    more: bool = False


class DriverHealth(Record, frozen=True):
    """Each fault is empty if there is none."""

    about: About
    simulated: bool = False
    registration_fault: str = ""
    chain_fault: str = ""
    slice_fault: str = ""
