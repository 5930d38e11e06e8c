"""Typed requests and publications over NATS. A request or reply that is too large for NATS travels in parts."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import nats.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from moorline_common.bus.credentials import Credentials, inbox_of
from moorline_common.bus.endpoint import Endpoint
from moorline_common.bus.envelope import seal, stand_in, unseal
from moorline_common.bus.nats_client import NatsClient
from moorline_common.bus.parts import parcel_for, split
from moorline_common.bus.responder import Responder
from moorline_common.bus.stalls import StallDetector
from moorline_common.errors import NoResponder, Rejected, SettingsError, Unavailable
from moorline_common.messages import Parcel, Part, Problem
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import keeping_cancellation, run_until_first, task_scope
from moorline_common.subjects import Call, Topic, part_subject

Q = TypeVar("Q")
R = TypeVar("R")
T = TypeVar("T")
_CONNECT_SECONDS = 2.5
_NO_INBOXES = ("moorline.", "$")
"""A reply sent there would let a requester publish with the rights of whoever answers it."""
log = logging.getLogger(__name__)
# nats-py starts TLS on an open stream, and asyncio then warns, needlessly, each time that the server closes one.
logging.getLogger("asyncio").addFilter(lambda record: "returning true from eof_received()" not in str(record.msg))


def _accepted(result: T | Problem, who: str) -> T:
    if not isinstance(result, Problem):
        return result
    if result.code == "refused":
        raise Rejected(result.message)
    raise (NoResponder if result.untouched else Unavailable)(f"{who}: {result.message}")


class Bus:
    def __init__(self, where: Endpoint | str) -> None:
        """Reads the address and the credentials, and does not connect yet. Raises SettingsError."""
        self._clock = Clock()
        """A link's deadlines pass in real time, whichever clock its user runs on."""
        url, folder = Endpoint(where) if isinstance(where, str) else where
        self.client = NatsClient()
        self.credentials = Credentials.load(folder) if folder else None
        self._servers = re.split(r",(?=\w+://)" if "@" in url else ",", url)  # a password may have a comma
        self.shown_url = ",".join(re.sub(r"(?s)^(\w+://)?.*@", r"\1", each) for each in self._servers)
        """Without any user, password or token."""
        self._connected = asyncio.Event()
        self._disconnected = asyncio.Event()
        self._closed = asyncio.Event()
        self._last_error: Exception | None = None
        self._asking: dict[asyncio.Timeout, str] = {}
        self._served: set[Subscription] = set()
        self._answering: set[asyncio.Task[None]] = set()
        self._stalls: StallDetector | None = None

    @classmethod
    @contextlib.asynccontextmanager
    async def connected(cls, where: Endpoint | str) -> AsyncIterator["Bus"]:
        """Connects once, as a command does. Raises Unavailable if that fails."""
        bus = cls(where)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await bus._connect(allow_reconnect=False, max_reconnect_attempts=1, reconnect_time_wait=0)
        except (OSError, ValueError, nats.errors.Error) as error:
            await bus.client.close()
            raise Unavailable(f"cannot reach NATS at {bus.shown_url}: {bus._cause(bus._last_error or error)}") from None
        try:
            yield bus
        finally:
            await bus._close()

    @classmethod
    @contextlib.asynccontextmanager
    async def persistent(cls, where: Endpoint | str) -> AsyncIterator["Bus"]:
        """Connects in the background, as a service does, and again whenever the link breaks."""
        bus = cls(where)

        async def keep() -> None:
            try:
                await bus._connect(max_reconnect_attempts=-1, reconnect_time_wait=0.5, ping_interval=5)
            except (ValueError, nats.errors.Error) as error:
                raise SettingsError(f"cannot use NATS at {bus.shown_url}: {bus._cause(error)}") from None
            await bus._closed.wait()  # after some errors, as when its user is removed, the client never tries again
            raise Unavailable(f"NATS at {bus.shown_url} ended the connection: {bus.client.last_error}")

        async def watch(stalls: StallDetector) -> None:
            while True:
                broken = await bus.up()
                await run_until_first(stalls.watch(bus.client), broken.wait())

        bus._stalls = StallDetector(bus._clock)
        try:
            async with task_scope() as tasks:
                tasks.create_task(keep())
                tasks.create_task(watch(bus._stalls))
                yield bus
        finally:
            await bus._close()

    async def _connect(self, **options: Any) -> None:
        async def up() -> None:
            self._disconnected, self._last_error = asyncio.Event(), None
            self._connected.set()

        async def down() -> None:
            self._connected.clear()
            self._disconnected.set()

        async def closed() -> None:
            self._closed.set()

        async def failed(error: Exception) -> None:
            if "ping_interval" in options and repr(error) != repr(self._last_error):
                log.warning("NATS at %s: %s", self.shown_url, self._cause(error))
            self._last_error = error
            if denied := re.search(r'permissions violation for publish to "(.*)"', str(error).lower()):
                for waiting, subject in self._asking.items():
                    if subject.lower() == denied[1] and not waiting.expired():
                        waiting.reschedule(0)

        options |= {"error_cb": failed, "disconnected_cb": down, "reconnected_cb": up, "closed_cb": closed}
        if self.credentials:
            options |= {"tls": self.credentials.tls, "inbox_prefix": inbox_of(self.credentials.identity)}
        servers: Any = self._servers if len(self._servers) > 1 else self._servers[0]
        # Nothing is buffered while the link is down: a request sent late is worse than one that fails at once.
        with keeping_cancellation():
            await self.client.connect(servers, connect_timeout=2, pending_size=0, **options)
        await up()

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, ConnectionRefusedError) or "Connect call failed" in str(error):
            return "connection refused"
        if isinstance(error, ValueError) and not isinstance(error, OSError):  # it may quote a piece of a password
            return "that is not a valid URL"
        if not self.credentials and self.client._server_info.get("tls_verify"):
            return "it asks for credentials: give --credentials"
        if self.credentials and self.credentials.expires < self._clock.time():
            return "the credentials have expired: renew them with `moorline credentials`"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {error.verify_message}"
        # The server's word for it is lost if it hangs up while the client is still writing.
        hung_up = isinstance(error, ConnectionError) or "Authorization Violation" in str(error)
        if self.credentials and hung_up and not self.is_up:
            return "it hung up on these credentials: they may be revoked, or not yet known to it"
        return "no answer" if isinstance(error, TimeoutError) else str(error) or type(error).__name__

    async def drain(self, seconds: float) -> int:
        """Takes no more requests, and waits for those in hand. Returns how many are still unanswered."""

        async def finish() -> None:
            closing = [each.drain() for each in self._served]  # type: ignore[no-untyped-call]
            await asyncio.gather(*closing, return_exceptions=True)
            while self._answering:
                await asyncio.wait(self._answering)

        if self.is_up:  # without the link, no answer could be sent
            await run_until_first(finish(), self._disconnected.wait(), self._clock.sleep(seconds))
        return len(self._answering)

    async def _close(self) -> None:
        """Ends the connection. A client that is closed while it reconnects raises the cancellation of its own task."""
        with keeping_cancellation(), contextlib.suppress(OSError, nats.errors.Error, asyncio.CancelledError):
            if self.client.is_connected:
                with contextlib.suppress(OSError, nats.errors.Error):  # or it would go on reconnecting
                    await self.client.flush(1)
            if self.client.is_connected or self.client.is_reconnecting:
                await self.client.close()
        # Python 3.11's `wait_for` drops a cancellation that meets a refused connection, and the client then tries on.
        while (reconnecting := self.client._reconnection_task) and not reconnecting.done():
            reconnecting.cancel()
            await asyncio.wait([reconnecting], timeout=0.1)

    @property
    def is_up(self) -> bool:
        return self._connected.is_set()

    @property
    def server(self) -> str:
        """An id that is new each time the NATS server starts."""
        return str(self.client._server_info["server_id"])

    @property
    def server_version(self) -> str:
        return str(self.client._server_info["version"])

    @property
    def has_jetstream(self) -> bool:
        """Whether this server itself has JetStream. A leaf has none, and may still reach its hub's."""
        return bool(self.client._server_info.get("jetstream"))

    async def up(self) -> asyncio.Event:
        """Waits for the link. The event is set when it next breaks."""
        await self._connected.wait()
        return self._disconnected

    async def call(self, call: Call[Q, R], request: Q, *names: str) -> R:
        """Sends a request and returns its reply. `names` fill the subject. Raises Unavailable or Rejected."""
        who = f"{call.responder} for {'/'.join(names)}" if names else call.responder
        subject, data = call.subject(*names), seal(request)

        async def exchange(target: str, payload: bytes, kind: type[T]) -> T | Problem:
            return unseal(await self._request(target, payload, call.deadline, who), kind)

        async def part(parcel: Parcel, number: int, content: bytes = b"") -> Part:
            return _accepted(await exchange(part_subject(subject), seal(Part(parcel.id, number, content)), Part), who)

        if len(data) <= self.client.max_payload:
            result = await exchange(subject, data, call.reply)
        else:
            *leading, last = pieces = split(data)
            parcel = parcel_for(pieces)
            _accepted(await exchange(subject, stand_in(parcel), Part), who)
            for number, piece in enumerate(leading):
                await part(parcel, number, piece)
            result = await exchange(part_subject(subject), seal(Part(parcel.id, len(leading), last)), call.reply)
        if isinstance(result, Problem) and result.parcel:
            try:
                pieces = [(await part(result.parcel, number)).data for number in range(result.parcel.count)]
            except NoResponder as error:  # the request itself was carried out
                raise Unavailable(str(error)) from None
            result = unseal(b"".join(pieces), call.reply)
        return _accepted(result, who)

    async def _request(self, subject: str, data: bytes, seconds: float, who: str) -> bytes:
        if not self.is_up:
            raise Unavailable(f"not connected to NATS at {self.shown_url}")
        denial = asyncio.timeout(None)  # the server's refusal comes as an error of the connection, not as a reply
        try:
            async with denial:
                self._asking[denial] = subject
                with keeping_cancellation():
                    return (await self.client.request(subject, data, timeout=seconds)).data
        except nats.errors.NoRespondersError:
            raise NoResponder(f"no {who} is connected to {self.shown_url}") from None
        except TimeoutError:
            if denial.expired():
                raise Rejected(f"these credentials do not allow {subject}") from None
            raise Unavailable(f"the {who} did not answer within {seconds:g} s") from None
        except nats.errors.Error as error:
            raise Unavailable(f"cannot ask the {who}: {error}") from None
        finally:
            self._asking.pop(denial, None)

    async def publish(self, topic: Topic[Q], message: Q, *names: str) -> None:
        """Publishes a message at most once, so nothing may rely on its arrival."""
        data = seal(message)
        if len(data) > self.client.max_payload:
            log.error("not publishing a %s of %d bytes: it is too large for NATS", type(message).__name__, len(data))
        else:
            await self._send(topic.subject(*names), data)

    async def _send(self, subject: str, data: bytes) -> None:
        with keeping_cancellation(), contextlib.suppress(nats.errors.Error):
            if self.is_up:
                await self.client.publish(subject, data)

    @contextlib.asynccontextmanager
    async def listening(self, topic: Topic[Q], handler: Callable[..., None], *names: str) -> AsyncIterator[None]:
        """Passes each message to the handler, in order, with the names in its subject that were not given here."""

        def deliver(received: Msg) -> None:
            message = unseal(received.data, topic.message)
            if isinstance(message, Problem):
                log.warning("ignoring a message on %s: %s", received.subject, message.message)
            else:
                handler(message, *topic.names(received.subject)[len(names) :])

        async with self._subscribed(topic.subject(*names), "", deliver):
            yield

    @contextlib.asynccontextmanager
    async def serving(
        self,
        call: Call[Q, R],
        handler: Callable[..., Awaitable[R | None]],
        *names: str,
        shared: bool = False,
        drained: bool = True,
    ) -> AsyncIterator[None]:
        """Answers requests, each in a task of its own. The handler is called as by `listening`, and None is no reply.

        Of the servers that are `shared`, one gets each request. One that is not `drained` serves to the last, and
        `drain` does not wait for it.
        """

        responder = Responder(call, handler, len(names), self.client, self._stalls, self._clock)

        async def answer(received: Msg) -> None:
            reply = await responder.reply_to(received.subject, received.data)
            if reply is not None and received.reply:
                await self._send(received.reply, reply)

        def take(received: Msg) -> None:
            if received.reply.startswith(_NO_INBOXES):
                log.warning("ignoring a request on %s whose reply would go to %s", received.subject, received.reply)
                return
            task = tasks.create_task(answer(received))
            if drained:
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

        subject = call.subject(*names)
        async with (
            task_scope() as tasks,
            self._subscribed(part_subject(subject), "", take),
            self._subscribed(subject, "moorline" if shared else "", take) as subscription,
        ):
            if drained:
                self._served.add(subscription)
            try:
                yield
            finally:
                self._served.discard(subscription)

    @contextlib.asynccontextmanager
    async def _subscribed(
        self, subject: str, queue: str, deliver: Callable[[Msg], object]
    ) -> AsyncIterator[Subscription]:
        async def callback(received: Msg) -> None:
            deliver(received)

        await self.up()
        with keeping_cancellation():
            subscription = await self.client.subscribe(subject, queue, callback)
        try:
            yield subscription
        finally:
            with keeping_cancellation(), contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()
