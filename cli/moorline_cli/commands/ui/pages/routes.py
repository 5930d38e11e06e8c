"""Lists the pages' paths."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeAlias

from moorline_cli.commands.ui.finder import Finder
from moorline_cli.commands.ui.pages import holders, lists, objects, overview, search
from moorline_cli.commands.ui.visit import Page, PageError, Visit

Builder: TypeAlias = Callable[[Visit, Finder], Awaitable[Page]]
ROUTES: dict[str, Builder] = {
    "/": overview.overview,
    "/search": search.search,
    "/notices": lists.notices,
    "/clusters": lists.clusters,
    "/clusters/{cluster}": objects.cluster,
    "/clusters/{cluster}/nodes/{name}": objects.node,
    "/nodes": lists.nodes,
    "/groups": lists.groups,
    "/subnets": lists.subnets,
    "/subnets/{name}": objects.subnet,
    "/workloads": lists.workloads,
    "/workloads/{kind}/{namespace}/{name}": objects.workload,
    "/pods": lists.pods,
    "/pods/{namespace}/{name}": objects.pod,
    "/reasons": lists.reasons,
    "/leases": holders.leases,
    "/history": holders.history,
}


async def no_such_page(visit: Visit, _: Finder) -> Page:
    raise PageError(HTTPStatus.NOT_FOUND, "Not found", f"There is no page {visit.url.path}.")
