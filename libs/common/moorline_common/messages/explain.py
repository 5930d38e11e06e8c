"""The questions behind `moorline explain`."""

from moorline_common.messages.holders import FindHolders
from moorline_model.api.bundles import PodBundle
from moorline_model.api.reports import PodReport
from moorline_model.codec import Record
from moorline_model.explain.findings import ClusterVerdict
from moorline_model.k8s.meta import Key
from moorline_model.network.segments import FixedUse


class Explain(Record, frozen=True):
    pod: Key
    cluster: str | None = None


class Diagnose(Record, frozen=True):
    pod: Key
    bundle: PodBundle | None = None
    """Without one, it is about the cluster's own pod of that name."""


class Diagnosed(Record, frozen=True):
    verdict: ClusterVerdict | None = None
    addresses: dict[str, FindHolders] = {}
    """For each shortage of addresses, how to find their holders."""
    pod: PodReport | None = None
    """The cluster's own, if it has one."""
    fixed: tuple[FixedUse, ...] = ()
    growing_group: str | None = None
    """The group that is adding a node for the cluster's own pod."""
