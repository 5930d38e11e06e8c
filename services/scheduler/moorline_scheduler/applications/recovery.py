"""Brings the records of applied objects up to date from a cluster's orders, after the store was lost or restored.

The cluster's word only ever adds to a record or replaces an older part of it, so nothing is deleted, reverted or rerun.
"""

import asyncio
import functools
import logging

import msgspec
from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_model.applications.objects import reference_of
from moorline_model.applications.records import Applied
from moorline_scheduler.store import applied
from moorline_scheduler.store.lifecycle import Stored
from moorline_scheduler.store.workloads import Versioned, WorkloadStore

_AT_ONCE = 50
log = logging.getLogger(__name__)


async def recover_objects(bus: Bus, store: WorkloadStore, cluster: str, now: int, *, is_retired: bool) -> None:
    """A retired cluster's objects run elsewhere by now, so its copies are only noted for removal."""

    def transition(order: m.Order, old: Versioned) -> Stored | None:
        record = old.value if isinstance(old.value, Applied) else None
        return abandoned(record, order, cluster, now) if is_retired else recovered(record, order, cluster)

    page = m.HeldOrders((), more=True)
    while page.more:
        page = await bus.call(
            subjects.HELD_ORDERS, m.ListOrders(page.orders[-1].object if page.orders else None), cluster
        )
        known = store.catalog.records
        orders = [
            order for order in page.orders if (order.version or order.object in known) and _is_readable(order, cluster)
        ]
        for start in range(0, len(orders), _AT_ONCE):
            some = orders[start : start + _AT_ONCE]
            await asyncio.gather(
                *(store.update(one.object.kind, one.object.key, functools.partial(transition, one)) for one in some)
            )


def recovered(record: Applied | None, order: m.Order, cluster: str) -> Applied | None:
    share, version = order.share, order.version
    if record is None and version is None:
        return None
    if record is None:
        assert version
        record = applied.with_version(Applied({}, created=version.generation), version)
    elif version and version.generation > record.generation:
        record = replace(applied.superseded(record, version), deleting=False, traits=None)
    elif version and not record.previous and not record.deleting and share.revision != applied.revision_of(record):
        record = replace(record, previous=version)
    if share.is_deleted and share.serial > record.generation:
        record = replace(record, deleting=True, generation=share.serial)

    shares = dict(record.shares)
    if cluster not in shares or shares[cluster].serial < share.serial:
        shares[cluster] = share
        if share.phase == "removing" and version is None:
            del shares[cluster]
    if record.deleting and not shares:
        return None
    return replace(record, shares=shares, traits=record.traits or order.traits, serial=max(record.serial, share.serial))


def abandoned(record: Applied | None, order: m.Order, cluster: str, now: int) -> Applied | None:
    if record is None or cluster in record.shares or order.share.phase == "removing" or not record.targets:
        return record
    share = replace(applied.removed(order.share), is_abandoned=True)
    return applied.stamped(
        record, replace(record, shares=record.shares | {cluster: share}, serial=max(record.serial, share.serial)), now
    )


def _is_readable(order: m.Order, cluster: str) -> bool:
    try:
        if order.version is None or (
            applied.revision_of(order.version) is not None and reference_of(order.version.body) == order.object
        ):
            return True
    except (KeyError, TypeError, AttributeError, msgspec.ValidationError):
        pass
    log.warning("cluster %s has an order for %s that cannot be read", cluster, order.object)
    return False
