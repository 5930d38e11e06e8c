"""Remembers which workloads were bound in the cluster, so that a restored hub does not run one of them again.

Their ids fill a ring of ConfigMaps. A fleet pod keeps its finalizer until its id is stored.
"""

import asyncio
import itertools
import logging
from typing import Literal

import msgspec
from msgspec.structs import replace

from moorline_agent.records.config_maps import put_config_map
from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import yield_to_others
from moorline_kube.client import KubeClient
from moorline_model import kinds
from moorline_model.codec import Record, decode, encode
from moorline_model.k8s.meta import Key
from moorline_model.kinds import ConfigMap

PAGES = 128
PAGE_SIZE = 256
_FILE = "runs.json"
_NONCE_LENGTH = 16
log = logging.getLogger(__name__)


class _Page(Record, frozen=True, omit_defaults=False):
    number: int
    began: float
    nonces: tuple[str, ...]
    version: Literal[1] = 1


class RunRecord:
    """Its methods can fail as a call to the cluster does."""

    def __init__(self, client: KubeClient, namespace: str, clock: Clock) -> None:
        self._client = client
        self._namespace = namespace
        self._clock = clock
        self._pages: dict[int, tuple[ConfigMap, _Page]] = {}
        """By their places in the ring."""
        self._stored: set[str] = set()
        self._unstored: set[str] = set()
        self._current = False
        self._writing = asyncio.Lock()

    def __contains__(self, workload: str) -> bool:
        return workload[:_NONCE_LENGTH] in self._stored

    def report(self) -> m.RunHistory:
        oldest = min((page for _, page in self._pages.values()), key=lambda page: page.number, default=None)
        return m.RunHistory(tuple(self._stored | self._unstored), oldest.began if oldest and oldest.number else 0)

    async def load(self) -> None:
        pages = {}
        for place in range(PAGES):
            if (stored := await self._client.get(kinds.CONFIG_MAP, self._key(place))) is None:
                break
            try:
                pages[place] = stored, decode(stored.data[_FILE], _Page)
            except (KeyError, msgspec.DecodeError) as error:
                log.error("ConfigMap %s cannot be read, and starts afresh: %s", stored.name, error)
                pages[place] = stored, _Page(place, self._clock.time(), ())
        self._pages = pages
        self._current = True
        self._stored = {nonce for _, page in pages.values() for nonce in page.nonces}

    async def add(self, workload: str) -> None:
        """Returns once the id is stored. Those that are added meanwhile share a write."""
        if (nonce := workload[:_NONCE_LENGTH]) in self._stored:
            return
        self._unstored.add(nonce)
        await yield_to_others()
        async with self._writing:
            while nonce in self._unstored:
                if not self._current:
                    await self.load()
                await self._write()

    async def _write(self) -> None:
        page = max((page for _, page in self._pages.values()), key=lambda page: page.number, default=None)
        if page is None or len(page.nonces) == PAGE_SIZE:
            page = _Page(page.number + 1 if page else 0, self._clock.time(), ())
        added = tuple(itertools.islice(self._unstored, PAGE_SIZE - len(page.nonces)))
        page = replace(page, nonces=page.nonces + added)
        place = page.number % PAGES
        before, replaced = self._pages.get(place, (None, None))

        self._current = False  # so that the pages are read again if the write fails
        stored = await put_config_map(self._client, self._key(place), {_FILE: encode(page).decode()}, before)
        if replaced and replaced.number != page.number:
            self._stored.difference_update(replaced.nonces)
        self._pages[place] = stored, page
        self._current = True
        self._stored.update(added)
        self._unstored.difference_update(added)

    def _key(self, place: int) -> Key:
        return self._namespace, f"moorline-runs-{place}"
