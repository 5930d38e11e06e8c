"""Finds the files behind `-f` and reads them as text."""

import codecs
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from moorline_manifests.findings import Finding, InputError, Report, stop_at_errors

MAX_BYTES = 512 << 20
_SUFFIXES = {".yaml", ".yml", ".json"}
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TOO_LARGE = f"is larger than {MAX_BYTES >> 20} MiB"


def texts(arguments: Iterable[str], report: Report = stop_at_errors) -> Iterator[tuple[str, str]]:
    """Yields the name and text of each file. An argument is a file, a folder (read recursively, sorted), or `-`."""
    for argument in arguments:
        paths = _files_in(Path(argument)) if argument != "-" and os.path.isdir(argument) else [argument]
        if not paths:
            report(Finding("unreadable", _name(argument), None, "the folder has no .yaml, .yml or .json file"))
        for path in paths:
            try:
                text = _decode(_name(path), _read(path))
            except InputError as error:
                report(error.finding)
            else:
                yield _name(path), text


def _name(path: str) -> str:
    return "<stdin>" if path == "-" else os.fsencode(path).decode(errors="replace")


def _files_in(folder: Path) -> list[str]:
    return [
        os.path.join(folder, path.relative_to(folder)).removeprefix("./")
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def _read(path: str) -> bytearray:
    try:
        if path == "-":
            return _read_bounded(path, sys.stdin.buffer)
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise InputError(_name(path), None, _TOO_LARGE)
            return _read_bounded(path, file)
    except OSError as error:
        raise InputError(_name(path), None, f"cannot be read: {error.strerror}") from None


def _read_bounded(path: str, file: BinaryIO) -> bytearray:
    """Reads the file in pieces, since one read of the limit would reserve that much memory for any file."""
    data = bytearray()
    while piece := file.read(1 << 20):
        data += piece
        if len(data) > MAX_BYTES:
            raise InputError(_name(path), None, _TOO_LARGE)
    return data


def _decode(source: str, data: bytearray) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(source, line, "is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    # Files that were joined with `cat` carry their byte order marks along.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")
