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

from moorline_common.errors import RemoteError, Unavailable
from moorline_kube.client import KubeClient, guarded
from moorline_kube.fenced_client import fence
from moorline_model import kinds
from moorline_model.codec import Record, decode, encode
from moorline_model.kinds import ConfigMap
from moorline_model.network.grants import Grant

NAME = "moorline-addresses"
_FILE = "grants.json"
_SPARE = "spare"
_PART = "part"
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

    def __init__(self, client: KubeClient, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._stored = ConfigMap()

    async def load(self) -> Grants:
        """Reads the record. It also rewrites it, which makes a late write by an earlier leader fail."""
        client = self._client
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
        """Writes the record. Raises Conflict if it has changed since it was last read or written here."""
        await self._delete_spares()
        data = encode(grants)
        replaced = self._parts()
        if len(data) > _MOST_BYTES:
            text = base64.b64encode(zlib.compress(data, 1)).decode()
            starts = range(0, len(text), _MOST_BYTES)
            parts = {f"{NAME}-{secrets.token_hex(6)}": text[start : start + _MOST_BYTES] for start in starts}
            await self._write({_SPARE: " ".join(parts)})
            for name, part in parts.items():
                await self._create(name, {_PART: part})
            data = encode(_Split(tuple(parts)))
        await self._write({_FILE: data.decode(), _SPARE: " ".join(replaced) or None})
        with contextlib.suppress(RemoteError):  # the next write tries again
            await self._delete_spares()

    def _parts(self) -> tuple[str, ...]:
        return decode(self._stored.data.get(_FILE, "{}"), _Split).parts

    async def _write(self, data: dict[str, str | None]) -> None:

        patch = guarded(self._stored, {"data": data})
        self._stored = await self._client.update(kinds.CONFIG_MAP, self._stored.key, patch)

    async def _create(self, name: str, data: dict[str, str]) -> ConfigMap:
        body = {"metadata": {"namespace": self._namespace, "name": name}, "data": data}
        return await self._client.create(kinds.CONFIG_MAP, body)

    async def _delete_spares(self) -> None:
        """Deletes the spare parts. It rewrites the record first, in case a write whose answer was lost uses them."""
        if names := self._stored.data.get(_SPARE, "").split():
            self._stored = await self._client.update(kinds.CONFIG_MAP, self._stored.key, guarded(self._stored, fence()))
            for name in names:
                if spare := await self._client.get(kinds.CONFIG_MAP, (self._namespace, name)):
                    await self._client.delete(kinds.CONFIG_MAP, spare)
            await self._write({_SPARE: None})
