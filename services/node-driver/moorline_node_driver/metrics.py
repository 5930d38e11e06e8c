"""The node driver's Prometheus metrics."""

from moorline_common.runtime.metrics import timing

PHASES = timing("node_driver_phase", "Preparing and unpreparing a claim, and each CNI call.", "phase")
PREPARE = PHASES.labels("prepare")
UNPREPARE = PHASES.labels("unprepare")
CNI_ADD = PHASES.labels("cni_add")
CNI_DEL = PHASES.labels("cni_del")
CNI_CHECK = PHASES.labels("cni_check")
