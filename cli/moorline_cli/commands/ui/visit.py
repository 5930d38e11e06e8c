"""What a viewer has asked for, and the page that answers it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from yarl import URL

from moorline_cli.commands.ui.found import Gap
from moorline_cli.terminal import printable
from moorline_common import messages as m

Choice = TypeVar("Choice", bound=str)
ROWS = 50
"""On one page of a list."""
PREVIEW = m.Window(limit=10)
"""Of a list that is one of several on a page."""


class Page(NamedTuple):
    template: str
    title: str
    values: Mapping[str, Any]
    status: int = HTTPStatus.OK


class PageError(Exception):
    """Ends a request with a page that says what is wrong."""

    def __init__(self, status: HTTPStatus, title: str, text: str, *, gaps: Sequence[Gap] = (), name: str = "") -> None:
        """`name` is something that the viewer could search for instead."""
        super().__init__(text)
        self.page = Page("error", title, {"text": text, "gaps": gaps, "wanted": name}, status)

    @staticmethod
    def missing(what: str, name: str, gaps: Sequence[Gap]) -> "PageError":
        """Returns the error for an object that was not found. It is said not to exist only if everyone answered."""
        if gaps:
            text = f"Nothing is known of {what}."
            return PageError(HTTPStatus.SERVICE_UNAVAILABLE, "Not known", text, gaps=gaps, name=name)
        return PageError(HTTPStatus.NOT_FOUND, "Not found", f"There is no {what}.", name=name)

    @staticmethod
    def bad(text: str) -> "PageError":
        return PageError(HTTPStatus.BAD_REQUEST, "Not understood", text)


@dataclass(frozen=True)
class Visit:
    url: URL
    path: Mapping[str, str]
    """The variable parts of the route."""

    def text(self, name: str) -> str:
        """Returns a query parameter, or an empty text if there is none."""
        return printable(self.url.query.get(name, "")).strip()

    def choice(self, name: str, choices: Sequence[Choice]) -> Choice | None:
        """Returns a query parameter that has to be one of a few words. Raises PageError."""
        text = self.text(name)
        if text and text not in choices:
            raise PageError.bad(f"{name} can be {' or '.join(choices)}, and not {text}.")
        return next((choice for choice in choices if choice == text), None)

    @property
    def window(self) -> m.Window:
        """The page of a list that was asked for."""
        return m.Window(tuple(self.url.query.getall("after", ())), ROWS)
