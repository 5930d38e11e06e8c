"""Indexes a cluster's storage, so that a pod's volumes cost the same however many the cluster has."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from moorline_model.codec import encode
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.nodes import NodeSelector
from moorline_model.k8s.storage import CSINode, CSIStorageCapacity, PersistentVolume, VolumeAttachment
from moorline_scheduling.cache.node_table import Integers, NodeTable, remember

T = TypeVar("T")
_MOST_DERIVED = 64
_MOST_SELECTORS = 1 << 16


class StorageIndex:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.pointing_at: dict[Key, set[str]] = {}
        """For each claim, the volumes whose `claimRef` names it."""
        self.attachments: dict[str, dict[str, VolumeAttachment]] = {}
        """By node and name."""
        self._attached_counts: Integers | None = None
        self._versions: Counter[type[Object]] = Counter()
        self._generation = -1
        self._rows: OrderedDict[Hashable, Integers] = OrderedDict()
        self._derived: OrderedDict[Hashable, tuple[int, Any]] = OrderedDict()
        self._changed: dict[Hashable, set[str]] = {}
        """For each derived value that follows the volumes, those that it has yet to look at again."""

    def put(self, old: Object | None, new: Object | None) -> None:
        """Takes in a change to an object of any kind."""
        for value, is_new in ((old, False), (new, True)):
            if isinstance(value, PersistentVolume):
                self.note_volume(value.name)
                if target := value.spec.claim_ref:
                    self._point(value.name, (target.namespace, target.name), is_new=is_new)
            elif isinstance(value, VolumeAttachment):
                self._attach(value, is_new=is_new)
            elif isinstance(value, CSINode | CSIStorageCapacity):
                self._versions[type(value)] += 1

    def note_volume(self, name: str) -> None:
        """Notes that a volume has changed, or that a reservation has taken or freed it."""
        for changed in self._changed.values():
            changed.add(name)

    def rows_of(self, selector: NodeSelector | None) -> Integers:
        """Returns the rows of the nodes that a volume's node affinity, or the like, lets in."""
        self._follow_nodes()
        if (key := encode(selector)) not in self._rows:
            rows = self._table.rows_matching(selector) if selector else self._table.live.nonzero()[0]
            remember(self._rows, key, np.array(rows, np.int64), _MOST_SELECTORS)
        return self._rows[key]

    def attached_counts(self) -> Integers:
        """Returns by row the number of VolumeAttachments."""
        self._follow_nodes()
        if self._attached_counts is None:
            self._attached_counts = np.zeros(len(self._table), np.int64)
            for node in self.attachments.keys() & self._table.rows.keys():
                self._attached_counts[self._table.rows[node]] = len(self.attachments[node])
        return self._attached_counts

    def derived(self, key: Hashable, source: type[Object], make: Callable[[], T]) -> T:
        """Returns what `make` gives. It is kept until a node changes, or its source of CSINodes or capacities."""
        self._follow_nodes()
        if key not in self._derived or self._derived[key][0] != self._versions[source]:
            remember(self._derived, key, (self._versions[source], make()), _MOST_DERIVED)
            self._changed = {kept: names for kept, names in self._changed.items() if kept in self._derived}
        value: T = self._derived[key][1]
        return value

    def follow_volumes(self, key: Hashable, unseen: set[str]) -> None:
        """Adds each volume that changes to the set, for as long as the derived value of this key is kept."""
        self._changed[key] = unseen

    def _follow_nodes(self) -> None:
        if self._generation != self._table.generation:
            self._generation = self._table.generation
            self._attached_counts = None
            self._rows.clear()
            self._derived.clear()
            self._changed.clear()

    def _point(self, volume: str, claim: Key, *, is_new: bool) -> None:
        volumes = self.pointing_at.pop(claim, set())
        if volumes := volumes | {volume} if is_new else volumes - {volume}:
            self.pointing_at[claim] = volumes

    def _attach(self, attachment: VolumeAttachment, *, is_new: bool) -> None:
        node = attachment.spec.node_name
        own = self.attachments.pop(node, {})
        own.pop(attachment.name, None)
        if is_new:
            own[attachment.name] = attachment
        if own:
            self.attachments[node] = own
        self._follow_nodes()
        if self._attached_counts is not None and node in self._table.rows:
            self._attached_counts[self._table.rows[node]] = len(own)
