"""Writes to the terminal. Whatever users wrote is printed as text, never as markup or control codes."""

import contextlib
import os
import re
import select
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

import typer

CONTROLS = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""Beyond ASCII's first 32: what a terminal would obey, or that reorders the text around it."""


class CommandError(Exception):
    """Ends the command with one line on stderr."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


@contextlib.contextmanager
def usage() -> Iterator[None]:
    """Reports a ValueError in the block as a wrong argument, with exit status 2."""
    try:
        yield
    except ValueError as error:
        raise CommandError(str(error), 2) from None


def printable(text: str) -> str:
    """Replaces control characters and lone surrogates with spaces."""
    return CONTROLS.sub(" ", re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", text))


def say(text: str = "", *, bold: bool = False) -> None:
    """Prints one line on stdout."""
    typer.secho(printable(text), bold=bold or None)


def complain(text: str) -> None:
    """Prints one line on stderr, after the program's name."""
    print(f"moorline: {printable(text)}", file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns, never wrapped or cut, so that a row stays one line for grep and awk."""
    GrowingTable(header).add(rows)


class GrowingTable:
    """A table that prints rows as they are added. A column widens when a row needs it to."""

    def __init__(self, header: Sequence[str]) -> None:
        self._unprinted = [list(header)]
        self._widths = [0] * len(header)

    def add(self, rows: Iterable[Sequence[object]]) -> None:
        header, self._unprinted = self._unprinted, []
        cells = header + [["-" if cell in (None, "") else str(cell) for cell in row] for row in rows]
        for row in cells:
            self._widths = [max(width, len(row[column])) for column, width in enumerate(self._widths)]
        for number, row in enumerate(cells):
            line = "  ".join(cell.ljust(width) for cell, width in zip(row, self._widths, strict=True))
            say(line.rstrip(), bold=number < len(header))


def has_reader() -> bool:
    """Returns False once the pipe on stdout is closed. It finds out without writing."""
    poller = select.poll()
    poller.register(sys.stdout, 0)
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


@contextlib.contextmanager
def progress(verb: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar of pods, and yields a function that takes the number done.

    The bar appears only on a terminal, and vanishes at the end.
    """
    if not (total and sys.stdout.isatty() and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TextColumn(f"pods {verb}"), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda done: bar.update(task, completed=done)
