"""Cuts windows out of sorted lists, and merges the windows of several services. It does no I/O."""

import heapq
import operator
from collections.abc import Callable, Iterable
from typing import TypeVar

from moorline_common import messages as m
from moorline_model.api.reports import ObjectReport
from moorline_model.k8s.meta import Key

T = TypeVar("T")
Row = TypeVar("Row")
HIGHLIGHTS = m.Window(limit=8)
"""What the overview shows of each list."""
_position = operator.itemgetter(0)


def window_of(
    candidates: Iterable[tuple[m.Position, T]], window: m.Window, make_row: Callable[[T], Row]
) -> m.Listing[Row]:
    """Counts all the candidates, and makes rows only of those in the window."""
    everything = list(candidates)
    later = [candidate for candidate in everything if candidate[0] > window.after]
    first = heapq.nsmallest(window.limit, later, key=_position)
    rows = tuple((position, make_row(item)) for position, item in first)
    return m.Listing(rows, total=len(everything), skipped=len(everything) - len(later))


def window_of_rows(rows: Iterable[tuple[m.Position, Row]], window: m.Window) -> m.Listing[Row]:
    """Returns the window of rows that are already made."""
    return window_of(rows, window, lambda row: row)


def merged(listings: Iterable[m.Listing[Row]], window: m.Window) -> m.Listing[Row]:
    """Joins the answers of several services to one request."""
    parts = list(listings)
    rows = heapq.nsmallest(window.limit, (row for part in parts for row in part.rows), key=_position)
    return m.Listing(tuple(rows), sum(part.total for part in parts), sum(part.skipped for part in parts))


def descending(count: int) -> str:
    """Returns a part of a position that puts the higher count first."""
    return f"{10**12 - count:013}"


def rank_of(text: str, name: str, *prefixes: str) -> str | None:
    """Returns None unless the text finds the name, and otherwise a part of a position that puts a whole match first.

    A text with a slash is compared with each `PREFIX/NAME`, and one without may be the whole first prefix. Case does
    not matter.
    """
    if not text:
        return ""
    text = text.lower()
    forms = [f"{prefix}/{name}".lower() for prefix in prefixes] if "/" in text else [name.lower()]
    if text in forms:
        return "0"
    if any(text in form for form in forms):
        return "1"
    return "2" if prefixes and text == prefixes[0].lower() else None


def pod_position(request: m.FindPods, pod: Key, home: str) -> m.Position | None:
    """Returns a pod's place in the list, or None if the request's name or text leaves the pod out."""
    namespace, name = pod
    rank = rank_of(request.text, name, namespace, "pod")
    if rank is None or request.pod not in (None, pod):
        return None
    return rank, namespace, name, home


def finds_workload(request: m.FindWorkloads, workload: m.Reference) -> bool:
    """Returns whether the request's name and text find the workload."""
    rank = rank_of(request.text, workload.name, workload.namespace, workload.kind)
    return rank is not None and request.workload in (None, workload)


def workload_position(request: m.FindWorkloads, report: ObjectReport, home: str) -> m.Position:
    """Returns a workload's place in the list. Those that need attention come first."""
    rank = rank_of(request.text, report.name, report.namespace, report.kind) or ""
    is_settled = report.state in ("ready", "complete")
    return rank, str(int(is_settled)), report.namespace, report.name, report.kind, home
