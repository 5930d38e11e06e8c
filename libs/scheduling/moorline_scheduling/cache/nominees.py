"""The unbound pods that other schedulers have nominated to nodes. Moorline's own nominations are reservations."""

from moorline_model import names
from moorline_model.k8s.pods import Pod
from moorline_scheduling.cache.change_log import ChangeLog
from moorline_scheduling.cache.node_table import NodeTable
from moorline_scheduling.cache.pods import PodIndex, PodInfo
from moorline_scheduling.events import ClusterEvent


class ForeignNominees:
    def __init__(self, changes: ChangeLog, table: NodeTable, placed: PodIndex) -> None:
        self._changes = changes
        self._table = table
        self._placed = placed
        self._by_uid: dict[str, PodInfo] = {}

    def __len__(self) -> int:
        return len(self._by_uid)

    def put(self, pod: Pod) -> None:
        """Adds the pod if it is such a nominee, and otherwise removes it."""
        node = pod.status.nominated_node_name
        is_waiting = not (pod.spec.node_name or pod.metadata.deletion_timestamp)
        is_nominee = node and is_waiting and pod.spec.scheduler_name != names.SCHEDULER
        self._set(pod.uid, PodInfo.of(pod, node, assumed=True) if is_nominee else None)

    def remove(self, uid: str) -> None:
        self._set(uid, None)

    def outranking(self, pod: Pod) -> list[PodInfo]:
        """Returns the nominees for which this pod has to leave room."""
        return [
            nominee
            for uid, nominee in self._by_uid.items()
            if nominee.priority >= pod.spec.priority and uid != pod.uid and uid not in self._placed.by_uid
            if self._table.get(nominee.node)
        ]

    def _set(self, uid: str, new: PodInfo | None) -> None:
        old = self._by_uid.get(uid)
        if old == new:
            return
        self._changes.on_undo(self._set, uid, old)
        self._by_uid.pop(uid, None)
        if new:
            self._by_uid[uid] = new
        if old:
            self._changes.emit(ClusterEvent.POD_REMOVED)
