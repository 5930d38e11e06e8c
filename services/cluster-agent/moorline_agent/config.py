"""How one agent is set up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from moorline_model import names
from moorline_model.k8s.clusterapi import API_GROUP
from moorline_model.k8s.meta import LabelSelector
from moorline_scheduling.plugins import DEFAULT_WEIGHTS
from moorline_scheduling.sampler import Strategy


@dataclass(frozen=True)
class AutoscalerConfig:
    management: Path | None = None
    """The kubeconfig of the cluster that keeps the Cluster API objects, if that is another."""
    capi_cluster: tuple[str, str] = ("", "")
    """The namespace and name under which Cluster API knows this cluster. Either may be left open."""
    selector: LabelSelector = field(default_factory=LabelSelector)
    api_group: str = API_GROUP
    provision_seconds: float = 900
    unneeded_seconds: float = 600
    backoff_seconds: float = 300


@dataclass(frozen=True)
class WebhookConfig:
    host: str
    """Empty for all addresses, or with `register` for the one from which the API server is reached."""
    port: int
    register: bool = False
    """Make the webhook configurations, with this process's URL, and delete them at the end."""


@dataclass(frozen=True)
class AgentConfig:
    cluster: str
    labels: dict[str, str] = field(default_factory=dict)
    namespace: str = names.NAMESPACE
    weights: Mapping[str, float] = field(default_factory=lambda: DEFAULT_WEIGHTS)
    sampling: Strategy = Strategy.RANDOM
    node_share: float = 100
    pipelines: int = 32
    lease_seconds: int = 12
    scaling: AutoscalerConfig | None = None
    webhooks: WebhookConfig | None = None
    simulated: bool = False
    serve_host_local: bool = False
    further_kinds: tuple[str, ...] = ()
    """What the hub may apply here beside the built-in kinds, each as `Kind.group`."""
    whereabouts_namespace: str = ""
    """Empty for the one in which whereabouts has made IPPools, or else runs."""
