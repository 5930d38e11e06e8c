"""The facts that the doctor gathers, before any of them is checked."""

from dataclasses import dataclass, field
from typing import NamedTuple

from moorline_cli.commands.doctor.multus import MultusFacts
from moorline_cli.commands.doctor.results import Unread
from moorline_cli.commands.doctor.shipped import Right
from moorline_cli.commands.doctor.webhooks import WebhookFacts
from moorline_common import messages as m
from moorline_model.k8s.claims import DeviceClass


class Leader(NamedTuple):
    """The state of the Lease by which agents elect their leader."""

    holder: str
    """Empty if nobody holds the Lease."""
    renewing: bool


class Policy(NamedTuple):
    """The state of one ValidatingAdmissionPolicy."""

    fails_closed: bool
    denies: bool
    """A binding makes it refuse what it objects to."""


@dataclass(frozen=True)
class ClusterFacts:
    """What was read from one cluster's API server."""

    version: str
    release: tuple[int, int]
    deployed: bool
    """Whether anything of `deploy/` is there. If not, an agent can only run outside, as under `moorline up`."""
    serves_dra: bool | Unread
    gates: dict[str, bool] | Unread
    absent: list[str] | Unread
    """The ServiceAccounts and workloads that are missing."""
    unready: list[str] | Unread
    """Moorline's own pods that a working node's kubelet reports as not ready."""
    rights: dict[Right, bool] | Unread
    definitions: dict[str, bool] | Unread
    """The CRDs that exist, and whether each is established and serves our version."""
    device_class: DeviceClass | Unread | None
    policies: dict[str, Policy] | Unread
    webhooks: WebhookFacts | Unread
    leader: Leader | Unread
    nodes: list[m.NodeEntry] | Unread
    multus: MultusFacts | Unread
    stalling_deployments: list[str] | Unread


@dataclass(frozen=True)
class SiteFacts:
    """What one cluster's agent and node drivers answered over the bus."""

    agent: m.About | Unread
    nodes: list[m.NodeEntry] | Unread
    drivers: dict[str, m.DriverHealth] = field(default_factory=dict)
    """The health of each driver that answered, by node."""


@dataclass(frozen=True)
class BusFacts:
    """What the hub and its sites answered over the bus."""

    url: str
    now: float
    own: m.About
    jetstream: bool
    clusters: m.Clusters | Unread
    subnets: m.Subnets | Unread
    hub: dict[str, set[m.About] | Unread]
    """By service: what its replicas said."""
    sites: dict[str, SiteFacts]
    """The facts of each cluster that is ready."""
    overview: m.HubOverview | Unread
