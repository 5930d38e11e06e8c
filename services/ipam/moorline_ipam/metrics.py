"""What the ipam service measures."""

from collections.abc import Collection, Iterable

from prometheus_client import Gauge

from moorline_common.runtime.metrics import timing
from moorline_model.api.reports import SubnetReport

PHASES = timing("ipam_phase", "Answering a report with a grant or a reclaim, and publishing capacity.", "phase")
GRANT, RECLAIM, PUBLISH = (PHASES.labels(phase) for phase in ("grant", "reclaim", "publish"))
ADDRESSES = Gauge(
    "moorline_subnet_addresses",
    "A subnet's addresses: total, granted, used, held for silent nodes, or kept by owners with no pod.",
    ["subnet", "state"],
)
AWAITED = Gauge("moorline_ipam_awaited_clusters", "Clusters that must report before anything more is granted.")
_STATES = ("total", "granted", "used", "held", "kept")
_shown: dict[str, SubnetReport] = {}


def count_addresses(reports: Iterable[SubnetReport]) -> None:
    for report in reports:
        if _shown.get(report.name) != report:
            _shown[report.name] = report
            for state in _STATES:
                ADDRESSES.labels(report.name, state).set(getattr(report, state))


def count_all_addresses(reports: Collection[SubnetReport]) -> None:
    """Also drops the gauges of the Subnets that are gone."""
    for name in _shown.keys() - {report.name for report in reports}:
        del _shown[name]
        for state in _STATES:
            ADDRESSES.remove(name, state)
    count_addresses(reports)
