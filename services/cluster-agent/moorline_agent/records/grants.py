"""The cluster's durable record of its grants and Subnets, in the ConfigMap `moorline-addresses`.

A record that is too large for one ConfigMap is compressed and split among others. They are listed in the first as
`spare` before they are made, and one write of the first then switches to them, so a crash at any point loses nothing
and leaves nothing behind.
"""

import base64
import contextlib
import secrets
import zlib
from typing import Literal

from moorline_agent.cluster import Cluster, fence
from moorline_common.errors import Unavailable
from moorline_kube.client import API_ERRORS, guarded
from moorline_model import kinds
from moorline_model.api.grants import Grant
from moorline_model.codec import Record, decode, encode
from moorline_model.kinds import ConfigMap

NAME = "moorline-addresses"
_FILE, _SPARE, _PART = "grants.json", "spare", "part"
_MOST_BYTES = 900 << 10
"""A ConfigMap holds 1 MiB."""


class Grants(Record, frozen=True, omit_defaults=False):
    spaces: dict[str, Grant] = {}
    version: Literal[1] = 1


class _Split(Record, frozen=True, omit_defaults=False):
    parts: tuple[str, ...] = ()
    version: Literal[1, 2] = 2


class GrantRecord:
    """Its methods can fail as a call to the cluster does."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._namespace = cluster.config.namespace
        self._stored = ConfigMap()

    async def load(self) -> Grants:
        """Also rewrites the record, which makes a late write by an earlier leader fail."""
        client = self._cluster.client
        if stored := await client.get(kinds.CONFIG_MAP, (self._namespace, NAME)):
            self._stored = await client.update(kinds.CONFIG_MAP, stored.key, guarded(stored, fence()))
        else:
            self._stored = await self._create(NAME, {})
        if not (names := self._parts()):
            return decode(self._stored.data.get(_FILE, "{}"), Grants)
        texts = []
        for name in names:
            if (part := await client.get(kinds.CONFIG_MAP, (self._namespace, name))) is None:
                raise Unavailable(f"ConfigMap {name}, which is a part of {NAME}, is missing")
            texts.append(part.data[_PART])
        return decode(zlib.decompress(base64.b64decode("".join(texts))), Grants)

    async def store(self, grants: Grants) -> None:
        """Fails with CONFLICT if the record has changed since it was last read or written here."""
        await self._delete_spares()
        data, replaced = encode(grants), self._parts()
        if len(data) > _MOST_BYTES:
            text = base64.b64encode(zlib.compress(data, 1)).decode()
            starts = range(0, len(text), _MOST_BYTES)
            parts = {f"{NAME}-{secrets.token_hex(6)}": text[start : start + _MOST_BYTES] for start in starts}
            await self._write({_SPARE: " ".join(parts)})
            for name, part in parts.items():
                await self._create(name, {_PART: part})
            data = encode(_Split(tuple(parts)))
        await self._write({_FILE: data.decode(), _SPARE: " ".join(replaced) or None})
        with contextlib.suppress(*API_ERRORS):  # the next write tries again
            await self._delete_spares()

    def _parts(self) -> tuple[str, ...]:
        return decode(self._stored.data.get(_FILE, "{}"), _Split).parts

    async def _write(self, data: dict[str, str | None]) -> None:
        self._cluster.check_lead()
        patch = guarded(self._stored, {"data": data})
        self._stored = await self._cluster.client.update(kinds.CONFIG_MAP, self._stored.key, patch)

    async def _create(self, name: str, data: dict[str, str]) -> ConfigMap:
        body = {"metadata": {"namespace": self._namespace, "name": name}, "data": data}
        return await self._cluster.client.create(kinds.CONFIG_MAP, body)

    async def _delete_spares(self) -> None:
        """A write whose answer was lost may have made them the parts in use, so the record is rewritten first."""
        if names := self._stored.data.get(_SPARE, "").split():
            self._stored = await self._cluster.client.update(
                kinds.CONFIG_MAP, self._stored.key, guarded(self._stored, fence())
            )
            for name in names:
                if spare := await self._cluster.client.get(kinds.CONFIG_MAP, (self._namespace, name)):
                    await self._cluster.delete(kinds.CONFIG_MAP, spare)
            await self._write({_SPARE: None})
