"""The cluster's durable nominations, in the ConfigMaps `moorline-nominations-N`.

The leader's memory is the truth, and the ConfigMaps follow it. Nominations that are made together share a write.
"""

import asyncio
import itertools
import logging
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import msgspec

from moorline_agent.records.config_maps import put_config_map
from moorline_common.runtime.tasks import yield_to_others
from moorline_kube.client import INVALID, KubeClient, api_error
from moorline_model import kinds
from moorline_model.codec import Record, decode, encode
from moorline_model.k8s.claims import DeviceClass, ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.kinds import ConfigMap
from moorline_model.network.mentions import Mention
from moorline_scheduling.cache.volumes import VolumeBinding

_PAGE_BYTES = 64 << 10
_LARGEST_BYTES = 900 << 10
log = logging.getLogger(__name__)

Stage: TypeAlias = Literal["victims", "volumes", "devices"]
Removal: TypeAlias = Literal["preempt", "replace", "replace-unready", "await"]
"""How a victim is made to leave. One that is only awaited is leaving for another reason."""


class Victim(Record, frozen=True):
    pod: Key
    uid: str
    node: str
    removal: Removal


class Nomination(Record, frozen=True, omit_defaults=False):
    """What an unbound pod holds on its node, and what it waits for."""

    pod: Key
    uid: str
    node: str
    stage: Stage
    since: float
    claims: tuple[ResourceClaim, ...] = ()
    """With the devices and addresses that they are to get."""
    volumes: tuple[VolumeBinding, ...] = ()
    victims: tuple[Victim, ...] = ()
    classes: tuple[DeviceClass, ...] = ()
    mentions: tuple[Mention, ...] = ()
    """These and the classes came with a fleet pod."""
    version: Literal[1] = 1


@dataclass
class _Page:
    stored: ConfigMap | None = None
    entries: dict[str, str] = field(default_factory=dict)
    """By pod UID, which is also the key in the ConfigMap."""
    is_in_doubt: bool = False

    @property
    def is_written(self) -> bool:
        return self.stored is not None and self.stored.data == self.entries and not self.is_in_doubt


class NominationRecord:
    """Its coroutines can fail as a call to the cluster does."""

    def __init__(self, client: KubeClient, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._pages: list[_Page] = []
        self._page_of: dict[str, _Page] = {}
        self._writing = asyncio.Lock()

    async def load(self) -> list[Nomination]:
        nominations = []
        for number in itertools.count():
            if (stored := await self._client.get(kinds.CONFIG_MAP, self._key(number))) is None:
                break
            self._pages.append(page := _Page(stored))
            for text in stored.data.values():
                try:
                    nomination = decode(text, Nomination)
                except msgspec.DecodeError as error:
                    log.error("dropping a nomination in ConfigMap %s, which cannot be read: %s", stored.name, error)
                    continue
                if nomination.uid not in self._page_of:
                    page.entries[nomination.uid] = text
                    self._page_of[nomination.uid] = page
                    nominations.append(nomination)
        return nominations

    async def store(self, nomination: Nomination) -> None:
        """Returns once the nomination would survive a restart."""
        uid = nomination.uid
        text = encode(nomination).decode()
        if len(text.encode()) > _LARGEST_BYTES:
            raise api_error(INVALID, f"its claims have more than {_LARGEST_BYTES >> 10} KiB, too much to hold for it")
        page = self._page_of[uid] = self._page_of.get(uid) or self._page_with_room(len(text))
        page.entries[uid] = text
        await yield_to_others()
        async with self._writing:
            if page.is_in_doubt or not (page.stored and page.stored.data.get(uid) == text):
                await self._write_pages()

    def discard(self, uid: str) -> None:
        """Drops a nomination with the next write. One that outlives a restart meanwhile is checked like any other."""
        if page := self._page_of.pop(uid, None):
            del page.entries[uid]

    async def flush(self) -> None:
        async with self._writing:
            await self._write_pages()

    def _page_with_room(self, size: int) -> _Page:
        for page in self._pages:
            if not page.entries or sum(map(len, page.entries.values())) + size <= _PAGE_BYTES:
                return page
        self._pages.append(_Page())
        return self._pages[-1]

    async def _write_pages(self) -> None:
        """Writes in order, since `load` stops at the first page that is missing."""
        for number, page in enumerate(self._pages):
            if page.is_in_doubt:
                page.stored = await self._client.get(kinds.CONFIG_MAP, self._key(number))
            if not page.is_written:
                page.is_in_doubt = True
                dropped = dict.fromkeys(page.stored.data.keys() - page.entries.keys()) if page.stored else {}
                data = page.entries | dropped
                page.stored = await put_config_map(self._client, self._key(number), data, page.stored)
                page.is_in_doubt = False

    def _key(self, number: int) -> Key:
        return self._namespace, f"moorline-nominations-{number}"
