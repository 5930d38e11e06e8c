"""The process around each service: logs, signals, and `/metrics`, `/healthz` and `/readyz`."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import prometheus_client
import uvloop
from aiohttp import web

from moorline_common.bus.client import Bus
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import ListenError, SettingsError, Unavailable
from moorline_common.listening import listen, parse_listen
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import configure_logging
from moorline_common.runtime.tasks import run_until_first

_DRAIN_SECONDS = 12
log = logging.getLogger(__name__)


@dataclass
class Health:
    ready: bool = False
    stopping: bool = False
    port: int = 0
    """Where HTTP is served, also when the system chose it."""

    @property
    def serving(self) -> bool:
        return self.ready and not self.stopping


@dataclass(frozen=True)
class ProcessConfig:
    nats: Endpoint | str
    listen: str
    log_level: str = "info"
    address_file: Path | None = None
    """Where to write the HTTP address once it is bound, for a port that the system chose."""
    extend: Callable[[web.Application], None] = lambda _: None
    """Adds what else the service serves over HTTP."""


Main: TypeAlias = Callable[[Bus, Health, Clock], Coroutine[Any, Any, None]]


def run(name: str, config: ProcessConfig, main: Main) -> int:
    """Runs a service until SIGTERM or SIGINT. Returns the exit status: 2 for wrong settings, 1 for other failures.

    Raises ListenError, which the command line prints as it does any wrong argument.
    """
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    configure_logging(name, config.log_level)
    try:
        uvloop.run(_serve(config, main))
    except ListenError:
        raise
    except SettingsError as error:
        log.error("%s", error)
        return 2
    except Unavailable as error:
        log.error("%s", error)
        return 1
    except Exception:
        log.exception("stopping after an unexpected error")
        return 1
    return 0


async def run_while_connected(
    bus: Bus, health: Health, clock: Clock, work: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Starts `work` afresh after each break in the link, since the store may have changed in any way meanwhile."""
    while True:
        broken = await bus.up()
        try:
            await run_until_first(work(), broken.wait())
        except Unavailable as error:
            log.warning("%s; trying again", error)
            await clock.sleep(1)
        finally:
            health.ready = False
        gc.collect()  # what the work held, such as a mirror of the store, has cycles, and the collector seldom runs


def report_stray(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Logs an error of the event loop, unless it only means that a TLS peer has hung up.

    uvloop's TLS layer may still answer such a peer, and takes the closed socket for a fault of its own.
    The request on that connection fails, and is reported, as on any other broken one.
    """
    error = context.get("exception")
    hung_up = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if not (hung_up and context["message"] == "Fatal error on SSL protocol"):
        loop.default_exception_handler(context)


async def _serve(config: ProcessConfig, main: Main) -> None:
    stop = asyncio.Event()
    health = Health()
    asyncio.get_running_loop().set_exception_handler(report_stray)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = web.AppRunner(_application(health), access_log=None, shutdown_timeout=1)
    config.extend(runner.app)
    await runner.setup()
    try:
        host, port = parse_listen("--listen", config.listen)
        health.port = await listen(runner, "--listen", host, port)
        if config.address_file:
            _write_address(config.address_file, f"{host}:{health.port}")
        async with Bus.persistent(config.nats) as bus:
            _measure(bus, health)
            await run_until_first(main(bus, health, Clock()), _stop_gently(bus, health, stop))
    finally:
        await runner.cleanup()


def _write_address(path: Path, address: str) -> None:
    try:
        path.write_text(f"{address}\n")
    except OSError as error:
        raise ListenError(f"--address-file {path}: {error.strerror}") from None


async def _stop_gently(bus: Bus, health: Health, signalled: asyncio.Event) -> None:
    """Waits for a signal, and then for the requests in hand. All other work is recorded for a successor."""

    async def drain() -> None:
        if left := await bus.drain(_DRAIN_SECONDS):
            log.warning("leaving %d request(s) unanswered", left)

    await signalled.wait()
    signalled.clear()
    health.stopping = True
    log.info("stopping")
    await run_until_first(drain(), signalled.wait())  # a second signal does not wait


def _measure(bus: Bus, health: Health) -> None:
    """Registers the process's own gauges. Importing a module must not do that, since a command is no service."""
    gauge = prometheus_client.Gauge
    gauge("moorline_ready", "1 while /readyz says so.").set_function(lambda: health.serving)
    gauge("moorline_bus_connected", "1 while the link to NATS is up.").set_function(lambda: bus.is_up)
    if bus.credentials:
        expiry = gauge("moorline_credentials_expiry_timestamp_seconds", "When the certificate for NATS expires.")
        expiry.set(bus.credentials.expires)


def _application(health: Health) -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        kind = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
        return web.Response(body=prometheus_client.generate_latest(), headers={"Content-Type": kind})

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if health.serving else web.Response(status=503, text="not ready\n")

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return application
