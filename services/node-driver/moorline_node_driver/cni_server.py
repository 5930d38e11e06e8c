"""The driver's end of the socket that the chained plugin calls."""

import asyncio
import contextlib
import logging
import os
import re
import socket
from collections.abc import AsyncIterator
from pathlib import Path

from moorline_common.runtime.tasks import task_scope
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.driver import Driver

_PASSED_ARGS = ("K8S_POD_NAMESPACE", "K8S_POD_NAME", "K8S_POD_INFRA_CONTAINER_ID", "K8S_POD_UID")
log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def serving(state_dir: Path, driver: Driver) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            try:
                await _carry_out(driver, (await reader.read()).decode(errors="replace").split("\0")[:-1])
                writer.write(b"ok")
            except (CniError, OSError) as error:
                writer.write(str(error).encode()[:4000])
            except Exception as error:  # one pod's config must not stop the driver for all
                log.exception("a call of the chained plugin failed")
                writer.write(f"internal error: {error!r}".encode()[:4000])
            await writer.drain()

    (state_dir / "cni.sock").unlink(missing_ok=True)
    listener, folder = socket.socket(socket.AF_UNIX), os.open(state_dir, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{folder}/cni.sock")  # the whole path may be too long for a socket's name
    finally:
        os.close(folder)
    (state_dir / "cni.sock").chmod(0o600)
    async with task_scope() as tasks:

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            tasks.create_task(answer(reader, writer))

        with contextlib.closing(await asyncio.start_unix_server(accept, sock=listener)):
            yield


async def _carry_out(driver: Driver, fields: list[str]) -> None:
    if len(fields) != 5 or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,127}", fields[1], re.ASCII):
        raise CniError("the plugin's request is malformed")
    command, sandbox, netns, args, expected = fields
    if command == "DEL":
        await driver.detach(sandbox)
    elif command == "CHECK":
        await driver.check(sandbox)
    else:
        given = dict(pair.partition("=")[::2] for pair in args.split(";"))
        passed = ";".join(["IgnoreUnknown=1", *(f"{key}={given[key]}" for key in _PASSED_ARGS if key in given)])
        await driver.attach(
            Sandbox(sandbox, given.get("K8S_POD_UID", ""), netns, passed), filter(None, expected.split(","))
        )
