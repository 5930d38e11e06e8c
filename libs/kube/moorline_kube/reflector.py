"""A watch that never ends: it hides listing, resuming and expired versions."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import TypeVar

from moorline_kube.client import API_ERRORS, EXPIRED, ApiError, Change, KubeClient, Listing
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
log = logging.getLogger(__name__)


async def list_and_watch(client: KubeClient, kind: Kind[T]) -> AsyncIterator[Listing[T] | Change[T]]:
    """A listing, then changes. A later listing replaces all that came before."""
    version, failures = None, 0
    while True:
        try:
            if version is None:
                listing = await client.list(kind)
                version, failures = listing.version, 0
                yield listing
            async for change in client.watch(kind, version):
                version, failures = change.version, 0
                yield change
        except API_ERRORS as error:
            if (isinstance(error, ApiError) and error.status == EXPIRED) or failures >= 3:
                version = None
            if failures == 1:
                log.warning("cannot watch %s: %s", kind.plural, error)
            failures += 1
        await asyncio.sleep(min(0.05 * 2 ** min(failures, 6), 2))
