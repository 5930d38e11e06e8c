"""The node driver's Prometheus metrics."""

from prometheus_client import Counter

from moorline_common.runtime.metrics import timing

PHASES = timing("node_driver_phase", "Preparing and unpreparing a claim, probing, and each CNI call.", "phase")
PREPARE = PHASES.labels("prepare")
UNPREPARE = PHASES.labels("unprepare")
CNI_ADD = PHASES.labels("cni_add")
CNI_DEL = PHASES.labels("cni_del")
PROBE = PHASES.labels("probe")
CONFLICTS = Counter("moorline_node_driver_address_conflicts", "Addresses for which another host answered.")
