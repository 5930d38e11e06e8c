"""Serves the pages over HTTP. Viewers share what is asked and rendered, and nothing is asked while nobody looks."""

import functools
import ipaddress
from collections.abc import Iterable
from importlib.resources import files

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from moorline_cli.client import HubClient
from moorline_cli.commands.ui.finder import Finder
from moorline_cli.commands.ui.html import render
from moorline_cli.commands.ui.pages.routes import ROUTES, Builder, no_such_page
from moorline_cli.commands.ui.sharing import Overloaded, SharedResults, Throttle
from moorline_cli.commands.ui.snapshot import Snapshot, snapshot
from moorline_cli.commands.ui.visit import PageError, Visit
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock

_PAGES_KEPT = 128
_PAGES_AT_ONCE = 4
_PAGES_WAITING = 64
_ASSETS = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class PageServer:
    """Serves the read-only pages and their assets, to requests for an IP address or for one of `hosts`."""

    def __init__(self, hosts: Iterable[str], clock: Clock) -> None:
        self._hosts = {"localhost", *(host.lower() for host in hosts if host)}
        self._hub: HubClient | None = None
        self._snapshot = Snapshot()
        self._snapshots: SharedResults[Snapshot] = SharedResults(clock, most=1)
        self._pages: SharedResults[tuple[int, str]] = SharedResults(clock, most=_PAGES_KEPT)
        self._throttle = Throttle(clock, at_once=_PAGES_AT_ONCE, most_waiting=_PAGES_WAITING)

    def add_to(self, application: web.Application) -> None:
        application.middlewares.append(self._guard)
        application.on_response_prepare.append(_add_headers)
        application.add_routes(_asset(name, content_type) for name, content_type in _ASSETS.items())
        application.add_routes(web.get(path, functools.partial(self._serve, build)) for path, build in ROUTES.items())

    def show(self, bus: Bus) -> None:
        """Starts to show the fleet on this bus. Until then, every page answers 503."""
        self._hub = HubClient(bus)

    async def _serve(self, build: Builder, request: web.Request) -> web.Response:
        if self._hub is None:
            raise web.HTTPServiceUnavailable(text="starting\n")
        fleet = await self._snapshots.get("", functools.partial(self._take_snapshot, self._hub.bus))
        visit = Visit(request.rel_url, dict(request.match_info))
        make = functools.partial(self._make_page, build, visit, Finder(self._hub, fleet))
        try:
            status, html = await self._pages.get(request.raw_path, make)
        except Overloaded:
            text = "Too many different pages are being asked for. Try again in a moment.\n"
            raise web.HTTPServiceUnavailable(text=text, headers={hdrs.RETRY_AFTER: "2"}) from None
        return web.Response(status=status, text=html, content_type="text/html")

    async def _take_snapshot(self, bus: Bus) -> Snapshot:
        self._snapshot = await snapshot(bus, self._snapshot)
        return self._snapshot

    async def _make_page(self, build: Builder, visit: Visit, finder: Finder) -> tuple[int, str]:
        async with self._throttle.slot():
            try:
                page = await build(visit, finder)
            except PageError as error:
                page = error.page
            return page.status, render(page, visit, finder.snapshot)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, [hdrs.METH_GET, hdrs.METH_HEAD])
        if not self._answers_to(request.headers.get(hdrs.HOST, "localhost")):  # only a health probe sends none
            raise web.HTTPMisdirectedRequest(text="To reach the page by this name, start it with --allow-host NAME.\n")
        if request.match_info.http_exception:
            return await self._serve(no_such_page, request)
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
