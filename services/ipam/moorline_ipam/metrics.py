"""What the ipam service measures."""

from prometheus_client import Gauge

from moorline_common.runtime.metrics import timing

PHASES = timing("ipam_phase", "Answering a report with a grant or a reclaim, and publishing capacity.", "phase")
GRANT, RECLAIM, PUBLISH = (PHASES.labels(phase) for phase in ("grant", "reclaim", "publish"))
ADDRESSES = Gauge(
    "moorline_subnet_addresses",
    "A subnet's addresses: total, granted, used, or held for silent nodes.",
    ["subnet", "state"],
)
AWAITED = Gauge("moorline_ipam_awaited_clusters", "Clusters that must report before anything more is granted.")
