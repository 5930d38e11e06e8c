"""How one agent is set up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from moorline_model import names
from moorline_model.codec import Json
from moorline_placement.sampling import Strategy
from moorline_placement.scores import DEFAULT_WEIGHTS


@dataclass(frozen=True)
class Simulation:
    contents: list[Json]
    folder: Path | None
    """Where the cluster outlives its agent."""


@dataclass(frozen=True)
class Settings:
    cluster: str
    source: Path | Simulation | None
    """A kubeconfig, a simulated cluster, or None for the cluster that the agent runs in."""
    labels: dict[str, str] = field(default_factory=dict)
    namespace: str = names.NAMESPACE
    weights: Mapping[str, float] = field(default_factory=lambda: DEFAULT_WEIGHTS)
    sampling: Strategy = Strategy.RANDOM
    node_share: float = 100
    pipelines: int = 32
    lease_seconds: int = 12
