"""The cluster's durable list of the addresses that are set aside, in the ConfigMap `moorline-addresses-aside`."""

from collections.abc import Iterable
from typing import Literal

from moorline_agent.records.config_maps import put_config_map
from moorline_common import messages as m
from moorline_common.runtime.retry import retry_on_conflict
from moorline_kube.client import KubeClient
from moorline_model import kinds
from moorline_model.codec import Record, decode, encode
from moorline_model.network.addresses import parse_address

_NAME = "moorline-addresses-aside"
_FILE = "aside.json"


class Entry(Record, frozen=True):
    report: m.SetAside
    holder: m.ClaimOnNode
    """The claim whose lease had the address."""
    probe: m.Probe
    """How to ask for the address again."""

    @property
    def is_in_subnet(self) -> bool:
        """Returns False for an address of a definition's own range, whose CIDR stands in the report for a Subnet."""
        return "/" not in self.report.subnet

    @property
    def key(self) -> tuple[str, int]:
        return self.report.network, parse_address(self.report.address)


class _Entries(Record, frozen=True, omit_defaults=False):
    entries: tuple[Entry, ...] = ()
    version: Literal[1] = 1


async def load(client: KubeClient, namespace: str) -> tuple[Entry, ...]:
    stored = await client.get(kinds.CONFIG_MAP, (namespace, _NAME))
    return decode(stored.data.get(_FILE, "{}"), _Entries).entries if stored else ()


async def store(client: KubeClient, namespace: str, entries: Iterable[Entry]) -> None:
    data = {_FILE: encode(_Entries(tuple(entries))).decode()}

    async def attempt(_is_retry: bool) -> None:
        await put_config_map(client, (namespace, _NAME), data, await client.get(kinds.CONFIG_MAP, (namespace, _NAME)))

    await retry_on_conflict(attempt)
