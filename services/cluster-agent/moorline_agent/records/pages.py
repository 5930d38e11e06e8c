"""A durable map in numbered ConfigMaps.

The leader's memory is the truth, and the ConfigMaps follow it. Changes that are made together share a write.
"""

import asyncio
import itertools
import logging
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec

from moorline_agent.records.config_maps import put_config_map
from moorline_common.runtime.tasks import yield_to_others
from moorline_kube.client import INVALID, KubeClient, api_error
from moorline_model import kinds
from moorline_model.codec import decode, encode
from moorline_model.k8s.meta import Key
from moorline_model.kinds import ConfigMap

T = TypeVar("T")
_PAGE_BYTES = 64 << 10
_LARGEST_BYTES = 900 << 10
log = logging.getLogger(__name__)


@dataclass
class _Page:
    stored: ConfigMap | None = None
    entries: dict[str, str] = field(default_factory=dict)
    size: int = 0
    has_changed: bool = False
    is_in_doubt: bool = False

    def set(self, key: str, text: str | None) -> None:
        old = self.entries.pop(key, None)
        if text is not None:
            self.entries[key] = text
        self.size += len(text or "") - len(old or "")
        self.has_changed |= text != old


class PagedRecord(Generic[T]):
    """Keeps values in the ConfigMaps `PREFIX-0`, `PREFIX-1` and so on. Its coroutines fail as the client's do."""

    def __init__(self, client: KubeClient, namespace: str, prefix: str, kind: type[T]) -> None:
        self._client = client
        self._namespace = namespace
        self._prefix = prefix
        self._kind = kind
        self._pages: list[_Page] = []
        self._page_of: dict[str, _Page] = {}
        self._writing = asyncio.Lock()

    def __contains__(self, key: str) -> bool:
        return key in self._page_of

    async def load(self) -> list[T]:
        values = []
        for number in itertools.count():
            if (stored := await self._client.get(kinds.CONFIG_MAP, self._key(number))) is None:
                break
            self._pages.append(page := _Page(stored))
            for key, text in stored.data.items():
                try:
                    value = decode(text, self._kind)
                except msgspec.DecodeError as error:
                    log.error("dropping %s of ConfigMap %s, which cannot be read: %s", key, stored.name, error)
                    continue
                if key not in self._page_of:
                    page.set(key, text)
                    self._page_of[key] = page
                    values.append(value)
            page.has_changed = page.entries != stored.data
        return values

    def put(self, key: str, value: T) -> None:
        """Sets a value with the next write."""
        text = encode(value).decode()
        if len(text.encode()) > _LARGEST_BYTES:
            raise api_error(INVALID, f"its record has more than {_LARGEST_BYTES >> 10} KiB, too much to hold for it")
        page = self._page_of[key] = self._page_of.get(key) or self._page_with_room(len(text))
        page.set(key, text)

    def discard(self, key: str) -> None:
        """Drops a value with the next write."""
        if page := self._page_of.pop(key, None):
            page.set(key, None)

    async def flush(self) -> None:
        """Returns once all changes so far would survive a restart.

        It writes in order, since `load` stops at the first page that is missing.
        """
        await yield_to_others()
        async with self._writing:
            for number, page in enumerate(self._pages):
                if page.is_in_doubt:
                    page.stored = await self._client.get(kinds.CONFIG_MAP, self._key(number))
                if page.has_changed or page.is_in_doubt:
                    page.has_changed, page.is_in_doubt = False, True
                    dropped = dict.fromkeys(page.stored.data.keys() - page.entries.keys()) if page.stored else {}
                    data = page.entries | dropped
                    page.stored = await put_config_map(self._client, self._key(number), data, page.stored)
                    page.is_in_doubt = False

    def _page_with_room(self, size: int) -> _Page:
        for page in self._pages:
            if not page.entries or page.size + size <= _PAGE_BYTES:
                return page
        self._pages.append(_Page())
        return self._pages[-1]

    def _key(self, number: int) -> Key:
        return self._namespace, f"{self._prefix}-{number}"
