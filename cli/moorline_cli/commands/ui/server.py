"""Serves the page over HTTP. All viewers share one rendering, and the fleet is asked nothing while nobody looks."""

import asyncio
import ipaddress
import time
from collections.abc import Iterable
from importlib.resources import files

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from moorline_cli.commands.ui.html import render
from moorline_cli.commands.ui.snapshot import Snapshot, snapshot
from moorline_common.bus.client import Bus

_FRESH_SECONDS = 1.5
_ASSETS = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class PageServer:
    """Serves the read-only page and its assets, to requests for an IP address or for one of `hosts`."""

    def __init__(self, hosts: Iterable[str]) -> None:
        self._hosts = {"localhost", *(host.lower() for host in hosts if host)}
        self._bus: Bus | None = None
        self._refresh_lock = asyncio.Lock()
        self._snapshot = Snapshot()
        self._html = ""
        self._good_until = 0.0

    def add_to(self, application: web.Application) -> None:
        application.middlewares.append(self._guard)
        application.on_response_prepare.append(_add_headers)
        assets = [_asset(name, content_type) for name, content_type in _ASSETS.items()]
        application.add_routes([web.get("/", self._page), *assets])

    def show(self, bus: Bus) -> None:
        """Starts to show the fleet on this bus. Until then, the page answers 503."""
        self._bus = bus

    async def _page(self, _: web.Request) -> web.Response:
        if self._bus is None:
            raise web.HTTPServiceUnavailable(text="starting\n")
        async with self._refresh_lock:
            if time.monotonic() >= self._good_until:
                self._snapshot = await snapshot(self._bus, self._snapshot)
                self._html = render(self._snapshot)
                self._good_until = time.monotonic() + _FRESH_SECONDS
        return web.Response(text=self._html, content_type="text/html")

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, [hdrs.METH_GET, hdrs.METH_HEAD])
        if not self._answers_to(request.headers.get(hdrs.HOST, "localhost")):  # only a health probe sends none
            raise web.HTTPMisdirectedRequest(text="To reach the page by this name, start it with --allow-host NAME.\n")
        return await handler(request)

    def _answers_to(self, authority: str) -> bool:
        """Returns whether a Host header is an IP address or an allowed name.

        Another site could read the page by pointing its own DNS name here. It cannot do that with an address.

        This holds on any interface, since a container listens on all of them even if its port is published on loopback.
        """
        host = authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]
        try:
            ipaddress.ip_address(host)
        except ValueError:
            return host.lower() in self._hosts
        return True


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _asset(name: str, content_type: str) -> web.RouteDef:
    text = files("moorline_cli.commands.ui").joinpath("files", name).read_text(encoding="utf-8")

    async def send(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return web.get(f"/{name}", send)
