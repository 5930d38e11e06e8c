"""Waits for a cluster to report that it has stored a change of the Subnets or VlanPools."""

from moorline_common.runtime.clock import Clock
from moorline_ipam.ledger import Ledger
from moorline_ipam.store import LedgerStore

_CONFIRM_SECONDS = 8
_POLL_SECONDS = 0.05


async def confirms(store: LedgerStore, changed: Ledger, cluster: str, clock: Clock) -> bool:
    """Returns whether the cluster reports that version in time, or has no account any more."""
    deadline = clock.monotonic() + _CONFIRM_SECONDS
    while clock.monotonic() < deadline:
        account = (await store.get(changed.network) or changed).accounts.get(cluster)
        if account is None or account.subnets_version >= changed.subnets_version:
            return True
        await clock.sleep(_POLL_SECONDS)
    return False
