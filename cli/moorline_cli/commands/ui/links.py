"""Writes the pages' URLs. They are relative, so that they work under a proxy's path prefix. Pure."""

from collections.abc import Sequence
from urllib.parse import quote, urlencode

from yarl import URL

from moorline_common import messages as m
from moorline_model.api.reports import ObjectReport


class Links:
    def __init__(self, current: URL) -> None:
        self._current = current
        self.root = "../" * (current.raw_path.count("/") - 1) or "./"

    def to(self, *path: str, **query: object) -> str:
        """Returns the URL of a page. Parameters that are None or empty are left out."""
        if any(part in ("", ".", "..") for part in path):  # a browser would resolve these, and no object is named so
            return self.to("search", q=path[-1])
        given = {name: value for name, value in query.items() if value not in (None, "", ())}
        escaped = "/".join(quote(part, safe="", errors="replace") for part in path)
        return self.root + escaped + (f"?{urlencode(given, doseq=True, errors='replace')}" if given else "")

    def pod(self, namespace: str, name: str, cluster: str | None = None) -> str:
        return self.to("pods", namespace, name, cluster=cluster)

    def workload(self, workload: m.Reference | ObjectReport, cluster: str | None = None) -> str:
        return self.to("workloads", workload.kind, workload.namespace, workload.name, cluster=cluster)

    def node(self, cluster: str, name: str) -> str:
        return self.to("clusters", cluster, "nodes", name)

    def search(self, text: object) -> str:
        return self.to("search", q=text)

    def address(self, address: str) -> str:
        """Returns the search for an interface's address, which may have a prefix length."""
        return self.search(address.partition("/")[0])

    def window(self, after: Sequence[str] = ()) -> str:
        """Returns the current page's URL, for another window of its list."""
        kept = [(name, value) for name, value in self._current.query.items() if name != "after"]
        return "?" + urlencode([*kept, *(("after", part) for part in after)], errors="replace")
