"""Finds the files behind `-f` and reads them as text."""

import codecs
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

MAX_BYTES = 512 << 20
_SUFFIXES = {".yaml", ".yml", ".json"}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class InputError(Exception):
    """Input that cannot be read. The message starts with the file, and the line where there is one."""

    def __init__(self, source: str, line: int | None, problem: str) -> None:
        super().__init__(f"{source}:{line}: {problem}" if line else f"{source}: {problem}")


def texts(arguments: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The name and text of each file. An argument is a file, a folder (read recursively, sorted), or `-`."""
    for argument in arguments:
        if argument == "-":
            yield "<stdin>", _text("<stdin>", sys.stdin.buffer.read(MAX_BYTES + 1))
            continue
        for path in _paths(Path(argument)):
            try:
                with path.open("rb") as file:
                    data = file.read(MAX_BYTES + 1)
            except OSError as error:
                raise InputError(str(path), None, f"cannot be read: {error.strerror}") from None
            yield str(path), _text(str(path), data)


def _paths(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [
        each
        for each in sorted(path.rglob("*"))
        if each.suffix.lower() in _SUFFIXES
        and not each.is_dir()
        and not any(part.startswith(".") for part in each.relative_to(path).parts)
    ]
    if not found:
        raise InputError(str(path), None, "the folder has no .yaml, .yml or .json file")
    return found


def _text(source: str, data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise InputError(source, None, f"is larger than {MAX_BYTES >> 20} MiB")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(source, line, "is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    # Files that were joined with `cat` carry their byte order marks along.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
