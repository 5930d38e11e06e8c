"""The shell around each service: logs, signals, and `/metrics`, `/healthz` and `/readyz`."""

import asyncio
import gc
import json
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
from moorline_common.errors import SettingsError, Unavailable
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
    address_file: Path | None = None
    """Where to write the HTTP address once it is bound, for a port that the system chose."""
    extend: Callable[[web.Application], None] = lambda _: None
    """Adds what else the service serves over HTTP."""


Main: TypeAlias = Callable[[Bus, Health], Coroutine[Any, Any, None]]


def run(name: str, shell: ProcessConfig, main: Main) -> int:
    """Runs until SIGTERM or SIGINT. The exit status is 2 for wrong settings and 1 for any other failure."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(name))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    try:
        uvloop.run(_serve(shell, main))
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


async def run_while_connected(bus: Bus, health: Health, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Starts `work` afresh after each break in the link, since the store may have changed in any way meanwhile."""
    while True:
        broken = await bus.up()
        try:
            await run_until_first(work(), broken.wait())
        except Unavailable as error:
            log.warning("%s; trying again", error)
            await asyncio.sleep(1)
        finally:
            health.ready = False
        gc.collect()  # what the work held, such as a mirror of the store, has cycles, and the collector seldom runs


def report_stray(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop's TLS layer may still answer a peer that has hung up, and takes the closed socket for a fault of its own.

    The request on that connection fails, and is reported, as on any other broken one.
    """
    error = context.get("exception")
    hung_up = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if not (hung_up and context["message"] == "Fatal error on SSL protocol"):
        loop.default_exception_handler(context)


async def _serve(shell: ProcessConfig, main: Main) -> None:
    stop, health = asyncio.Event(), Health()
    asyncio.get_running_loop().set_exception_handler(report_stray)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = web.AppRunner(_application(health), access_log=None, shutdown_timeout=1)
    shell.extend(runner.app)
    await runner.setup()
    try:
        host, _, port = shell.listen.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        except (OSError, ValueError, OverflowError) as error:
            raise SettingsError(f"cannot listen on {shell.listen} (HOST:PORT): {error}") from None
        health.port = runner.addresses[0][1]
        if shell.address_file:
            shell.address_file.write_text(f"{host}:{health.port}\n")
        async with Bus.persistent(shell.nats) as bus:
            _measure(bus, health)
            await run_until_first(main(bus, health), _stop_gently(bus, health, stop))
    finally:
        await runner.cleanup()


async def _stop_gently(bus: Bus, health: Health, signalled: asyncio.Event) -> None:
    """Requests in hand are answered. All other work is cancelled afterwards, and is recorded for a successor."""

    async def drain() -> None:
        if left := await bus.drain(_DRAIN_SECONDS):
            log.warning("leaving %d request(s) unanswered", left)

    await signalled.wait()
    signalled.clear()
    health.stopping = True
    log.info("stopping")
    await run_until_first(drain(), signalled.wait())  # a second signal does not wait


def _measure(bus: Bus, health: Health) -> None:
    """Made here, since these describe the process, and importing a module does not make it a service."""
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


class _JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": self.formatTime(record, "%Y-%m-%dT%H:%M:%S%z"), "level": record.levelname.lower()}
        line |= {"service": self._service, "logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line)
