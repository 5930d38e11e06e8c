"""How a scheduler samples a cluster, commits a pod to it, and follows that pod afterwards."""

from typing import TypeAlias

from moorline_model.api.bundles import PodBundle
from moorline_model.api.reports import Holdings, Timings
from moorline_model.codec import Record
from moorline_model.k8s.meta import Key
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.verdicts import Invalid, Unschedulable


class Shape(Record, frozen=True):
    """One pod that stands for all like it."""

    bundle: PodBundle
    limit: int
    hurried: bool = False
    """It is one of a crowd, and has no preference: nodes that were not offered a moment ago come first."""


class Sample(Record, frozen=True):
    shapes: tuple[Shape, ...]
    exhaustive: bool = False
    """No cluster offered a node at first: look at every node, and ask for addresses if only they are missing."""
    preempting: bool = False
    """For a pod that fits nowhere, say whether evicting lesser pods would make room."""


class Candidate(Record, frozen=True):
    node: str
    score: float
    last_pod_added: float = 0


class Candidates(Record, frozen=True, tag="candidates"):
    nodes: tuple[Candidate, ...]
    tier: int = 0
    fixed: tuple[FixedUse, ...] = ()
    """What the pod would hold there, and no submitted pod may hold in another cluster."""


class Preemptible(Record, frozen=True, tag="preemptible"):
    """The pod does not fit, and would if lesser pods were evicted."""

    verdict: Unschedulable
    cost: tuple[float, ...]
    """Lower is better. It starts with the pod's liking for the cluster."""
    fixed: tuple[FixedUse, ...] = ()


Answer: TypeAlias = Candidates | Preemptible | Unschedulable | Invalid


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
    bundle: PodBundle
    nodes: tuple[str, ...]
    """Tried in order."""
    anywhere: bool = False
    """If others have taken those meanwhile, the cluster's best node will do."""
    submitted: float = 0
    """When the hub took the pod, which is its age in the agent's queue."""
    preempt: bool = False
    """No cluster has room, and this one alone may evict lesser pods for it."""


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
    gave_way: bool = False
    """The pod was deleted for another holder of its device, and never started. So it may be placed again."""


class Refused(Record, frozen=True, tag="refused"):
    """The pod is not in the cluster, and this attempt will never put it there."""

    objection: str = ""
    """Set if the cluster would refuse it again although it fits, as on a quota."""


class Unknown(Record, frozen=True, tag="unknown"):
    reason: str
    waiting: Unschedulable | None = None
    """Set if the pod has been made and nominated to a node, and waits for its victims, volumes or devices."""


class Gone(Record, frozen=True, tag="gone"):
    """The pod was bound once, and is no longer there. It holds nothing."""


Outcome: TypeAlias = Done | Refused | Unknown | Gone


def outcome_name(outcome: Outcome) -> str:
    """Returns the label under which metrics count the outcome."""
    return "waiting" if isinstance(outcome, Unknown) and outcome.waiting else type(outcome).__name__.lower()


class Attempts(Record, frozen=True):
    attempts: tuple[Attempt, ...]


class Outcomes(Record, frozen=True):
    outcomes: tuple[Outcome, ...]


class ListTenants(Record, frozen=True):
    after: Key | None = None
    with_history: bool = False


class Tenant(Record, frozen=True):
    """A fleet pod that is bound in a cluster, or nominated to one of its nodes."""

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
