"""Child processes that never outlive this one."""

import asyncio
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, TypeVar

from moorline_cli.terminal import CommandError

T = TypeVar("T")
_PR_SET_PDEATHSIG = 1
_STOP_SECONDS = 5
_START_SECONDS = 120


class Child:
    def __init__(self, name: str, command: list[str], log: Path) -> None:
        self.name, self.command, self.log = name, command, log
        self.start()

    def start(self) -> None:
        """In a session of its own, so that Ctrl-C reaches only us and we stop the children in order."""
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        settings = {
            key: value for key, value in os.environ.items() if not key.startswith("MOORLINE_") or key in _PASSED_ON
        }
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=settings,
                start_new_session=True,
                preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
            )

    def logged(self) -> str:
        """Returns what the process has written since it was last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def last_words(self) -> str:
        line = (self.log.read_text(errors="replace").strip().splitlines() or ["it wrote nothing"])[-1]
        with contextlib.suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            return " ".join([entry["message"], *entry.get("error", "").splitlines()[-1:]])
        return line.removeprefix("moorline: ")

    async def until(self, probe: Callable[[], Awaitable[T | None]]) -> T:
        """Waits for the probe to give something, as long as the process lives."""
        try:
            async with asyncio.timeout(_START_SECONDS):
                while not (found := await probe()):
                    if self.process.poll() is not None:
                        raise CommandError(f"{self.name} did not start: {self.last_words()}")
                    await asyncio.sleep(0.05)
                return found
        except TimeoutError:
            raise CommandError(f"{self.name} is not ready after {_START_SECONDS} s: {self.last_words()}") from None


_PASSED_ON = {
    f"MOORLINE_{name}"
    for name in (
        *("SCORE", "SAMPLING", "NODE_SHARE", "CLUSTER_SHARE", "PIPELINES", "LEASE_SECONDS"),
        *("KEEP_SECONDS", "MAX_PODS", "HISTORY_DAYS", "HISTORY_MIB", "SERVE_HOST_LOCAL", "WHEREABOUTS_NAMESPACE"),
        *("SCALING", "MANAGEMENT_KUBECONFIG", "GROUP_SELECTOR", "CAPI_GROUP"),
        *("PROVISION_SECONDS", "UNNEEDED_SECONDS", "BACKOFF_SECONDS"),
    )
}
"""Tuning for the services. Any other variable was meant for the command that starts them."""


def stop(children: Iterable[Child]) -> None:
    processes = [child.process for child in children]
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def run_until_signalled(work: Coroutine[Any, Any, None]) -> int | None:
    """Runs the coroutine, cancelling it on SIGINT, SIGTERM or SIGHUP. Returns the signal, if one came."""
    received: list[int] = []

    async def main() -> None:
        task = asyncio.ensure_future(work)

        def interrupt(number: int) -> None:
            received.append(number)
            if len(received) == 1:
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())
    return received[0] if received else None
