"""What the node driver measures."""

from moorline_common.runtime.metrics import timing

PHASES = timing("node_driver_phase", "Preparing and unpreparing a claim, and each CNI call.", "phase")
PREPARE, UNPREPARE, CNI_ADD, CNI_DEL, CNI_CHECK = (
    PHASES.labels(phase) for phase in ("prepare", "unprepare", "cni_add", "cni_del", "cni_check")
)
