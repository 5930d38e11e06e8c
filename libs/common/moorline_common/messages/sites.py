"""How a cluster joins the hub, and what the two tell each other unasked."""

from moorline_model.api.openings import Release, Vacancy
from moorline_model.codec import Record
from moorline_model.k8s.meta import Key
from moorline_model.network.mentions import Mention


class Checkpoint(Record, frozen=True):
    """How far the hub's store had come. Sites remember the last that they heard, which exposes an older store."""

    era: str
    counter: int
    sites: tuple[str, ...] = ()
    cordoned: tuple[str, ...] = ()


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
    """Counts the events that can make room."""
    arrivals: int = 0
    """Counts the pods that were put on nodes."""
    changed: tuple[Key, ...] = ()
    """Fleet pods that changed since the heartbeat before. After a gap in `sequence`, any may have."""
    leaving: bool = False
    groups: int = 0
    """The node groups that the agent scales."""
    era: str | None = None
    """The hub's era in which the agent last joined."""
    opened_by: tuple[str, ...] = ()
    """The kinds of those events since the heartbeat before. If none is named, it may have been any."""
    vacancy: Vacancy | None = None
    release: Release | None = None
    """These say what the removed pods and the released claims have freed, if that is known."""
    priorities: dict[str, int] = {}
    """The value of each PriorityClass. The empty name has the default's."""
    period: float = 1
    """The seconds within which the next one comes."""
    object_changes: int = 0
    """Counts the changes to the states of applied objects."""
    kinds: dict[str, bool] = {}
    """The further kinds that the site's operator has allowed, each with whether it is namespaced."""


class Routers(Record, frozen=True):
    """The routers that submitted claims, templates and classes name. A cluster keeps them from its own pods too."""

    mentions: tuple[Mention, ...] = ()
