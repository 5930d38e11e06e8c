"""A stream's messages, from the server that leads it.

NATS puts a consumer on any replica. Before 2.11, one that restarted may miss messages, or number them differently.
"""

import asyncio
import contextlib
from typing import Any

import nats.errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import DeliverPolicy

from moorline_common.errors import Unavailable

_TRIES = 20
_OPTIONS: dict[str, Any] = {"deliver_policy": DeliverPolicy.LAST_PER_SUBJECT, "inactive_threshold": 60}


class Feed:
    _subscription: JetStreamContext.PushSubscription

    def __init__(self, *, replicated: bool) -> None:
        self._replicated = replicated
        self._received: list[Msg] = []
        self._arrived = asyncio.Event()
        self._consumer: str | None = None

    @staticmethod
    async def open(context: JetStreamContext, stream: str, subjects: str) -> "Feed":
        """Starts with the latest message of each subject. A consumer's place cannot be chosen, only drawn again."""
        for _ in range(_TRIES):
            cluster = (await context.stream_info(stream)).cluster
            leader = cluster.leader if cluster and cluster.replicas else None
            feed = Feed(replicated=leader is not None)
            feed._subscription = await context.subscribe(
                subjects, stream=stream, cb=feed._deliver, ordered_consumer=True, **_OPTIONS
            )
            async with contextlib.AsyncExitStack() as undo:
                undo.push_async_callback(feed.close)
                if leader is None or await feed._server() == leader:
                    undo.pop_all()
                    return feed
        raise Unavailable(f"JetStream does not deliver {stream} from its leader")

    async def more(self) -> list[Msg]:
        """At least one. Raises Unavailable once the client has replaced a lost consumer, since that may be anywhere."""
        await self._arrived.wait()
        self._arrived.clear()
        messages, self._received = self._received, []
        if self._replicated:
            self._consumer = self._consumer or messages[0].metadata.consumer
            if messages[-1].metadata.consumer != self._consumer:
                raise Unavailable(f"JetStream lost the consumer of {messages[-1].metadata.stream}")
        return messages

    async def close(self) -> None:
        with contextlib.suppress(nats.errors.Error):
            await self._subscription.unsubscribe()

    async def _server(self) -> str | None:
        info = await self._subscription.consumer_info()
        return info.cluster.leader if info.cluster else None

    async def _deliver(self, message: Msg) -> None:
        self._received.append(message)
        self._arrived.set()
