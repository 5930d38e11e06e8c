"""Runs the command in this process, which costs no start of Python."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from moorline_cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments, text=""):
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["moorline", *map(str, arguments)])
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text if isinstance(text, bytes) else text.encode())))
        with pytest.raises(SystemExit) as ended:
            main.run()
    return Result(ended.value.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
