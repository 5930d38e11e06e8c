"""Deployments and their ReplicaSets, as far as they say how a rollout goes."""

import math
import re
from typing import Any

from moorline_model.k8s.meta import Object, Open

REVISION = "deployment.kubernetes.io/revision"
_AMOUNT = re.compile(r"(\d{1,10})(%?)", re.ASCII)


def scaled(amount: object, total: int, *, round_up: bool) -> int:
    """Returns a count, or a percentage of `total`, as a number. Anything else is 0."""
    if (match := _AMOUNT.fullmatch(str(amount))) is None:
        return 0
    share = int(match[1]) * total / 100 if match[2] else int(match[1])
    return math.ceil(share) if round_up else math.floor(share)


class RollingUpdate(Open, frozen=True):
    max_surge: Any = "25%"
    max_unavailable: Any = "25%"


class Strategy(Open, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class DeploymentSpec(Open, frozen=True):
    replicas: int = 1
    strategy: Strategy = Strategy()
    min_ready_seconds: int = 0
    paused: bool = False

    @property
    def may_lack(self) -> int:
        """Returns how many replicas may be unavailable during a rollout."""
        update = self.strategy.rolling_update
        if self.strategy.type == "Recreate":
            return self.replicas
        surges = scaled(update.max_surge, self.replicas, round_up=True) > 0
        return scaled(update.max_unavailable, self.replicas, round_up=False) or int(not surges)

    @property
    def forbids_outage(self) -> bool:
        """Returns whether a rollout stops no old pod before a new one is available."""
        return self.replicas > 0 and not self.may_lack


class Deployment(Object, frozen=True):
    spec: DeploymentSpec = DeploymentSpec()


class ReplicaSet(Object, frozen=True):
    @property
    def revision(self) -> int:
        text = self.metadata.annotations.get(REVISION, "")
        return int(text) if text.isdecimal() else 0
