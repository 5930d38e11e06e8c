"""Counts the addresses and MACs that running pods report in `network-status`, and that Moorline did not assign."""

from collections.abc import Iterable, Iterator

from moorline_model.k8s.meta import Key
from moorline_model.network.cni import Interface
from moorline_model.network.holdings import Shown
from moorline_model.network.mentions import Mention, Mentions
from moorline_model.network.segments import ANY_SEGMENT
from moorline_scheduling.cache.addresses import AddressCache


class ObservedAddresses:
    """Marks those addresses as taken in the address cache.

    Each entry names a NetworkAttachmentDefinition. That, or else a template of its name, gives the network and the
    segment. With neither, the address is taken in every network and on every segment.
    """

    def __init__(self, address_cache: AddressCache, mentions: Mentions) -> None:
        self._address_cache = address_cache
        self._mentions = mentions
        self._by_pod: dict[str, tuple[Shown, ...]] = {}
        self._pods_of: dict[Key, set[str]] = {}
        self._interfaces: dict[Key, Interface] = {}

    def put(self, pod_uid: str, shown: tuple[Shown, ...]) -> tuple[Shown, ...]:
        """Replaces what the pod shows, and returns what it showed before."""
        before = self._by_pod.pop(pod_uid, ())
        if shown:
            self._by_pod[pod_uid] = shown
        if shown == before:
            return before
        self._count(before, -1)
        self._count(shown, +1)
        for definition in {entry.definition for entry in before}:
            self._pods_of[definition].remove(pod_uid)
            if not self._pods_of[definition]:
                del self._pods_of[definition]
        for entry in shown:
            self._pods_of.setdefault(entry.definition, set()).add(pod_uid)
        return before

    def define(self, key: Key, interface: Interface | None) -> None:
        """Sets or removes what a definition makes, and moves its addresses to that network and segment."""
        self._count(self._entries_of(key), -1)
        self._interfaces.pop(key, None)
        if interface:
            self._interfaces[key] = interface
        self._count(self._entries_of(key), +1)

    def _entries_of(self, definition: Key) -> Iterator[Shown]:
        pods = self._pods_of.get(definition, ())
        return (entry for uid in pods for entry in self._by_pod[uid] if entry.definition == definition)

    def _count(self, shown: Iterable[Shown], sign: int) -> None:
        for definition, value, node in shown:
            if isinstance(value, Mention):
                self._mentions.count([value], sign)
            elif interface := self._interfaces.get(definition):
                network = interface.ipam.known_network if interface.ipam else None
                self._address_cache.hold(network, value, interface.segment_on(node), sign)
            else:
                self._address_cache.hold(None, value, ANY_SEGMENT, sign)
