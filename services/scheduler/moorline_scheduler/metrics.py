"""What the scheduler measures."""

from prometheus_client import Counter, Gauge

from moorline_common.runtime.metrics import timing

PHASES = timing("scheduler_phase", "A pod's wait in the queue, and each step of a round.", "phase")
QUEUE, SAMPLE, DECIDE, COMMIT = (PHASES.labels(phase) for phase in ("queue", "sample", "decide", "commit"))
END_TO_END = timing("scheduler_end_to_end", "From a pod's submission to its commit.")
COMMITS = Counter("moorline_scheduler_commits", "Commits by outcome.", ["outcome"])
WAITING = Gauge("moorline_scheduler_waiting_pods", "This scheduler's pods that are queued or parked.", ["state"])
CLUSTERS = Gauge("moorline_scheduler_clusters", "The fleet's clusters, ready or silent.", ["state"])
AWAITED = Gauge("moorline_scheduler_awaited_clusters", "Clusters that a recovering hub waits for.")
TOMBSTONES = Gauge("moorline_scheduler_deletion_marks", "Marks of deleted records that have yet to be purged.")
for _outcome in ("done", "refused", "unknown", "waiting"):
    COMMITS.labels(_outcome)
