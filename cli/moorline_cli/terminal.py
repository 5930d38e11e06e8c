"""Writing to the terminal. Whatever users wrote is printed as text, never as markup or control codes."""

import contextlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

import typer


class Failure(Exception):
    """Ends the command with one line on stderr."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


@contextlib.contextmanager
def usage() -> Iterator[None]:
    """A ValueError in the block is a wrong argument."""
    try:
        yield
    except ValueError as error:
        raise Failure(str(error), 2) from None


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)


def say(text: str = "", *, bold: bool = False) -> None:
    typer.secho(printable(text), bold=bold or None)


def complain(text: str) -> None:
    print(f"moorline: {printable(text)}", file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, never wrapped or cut, so that a row stays one line for grep and awk."""
    cells = [list(header), *(["-" if cell in (None, "") else str(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for number, row in enumerate(cells):
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip(), bold=number == 0)
