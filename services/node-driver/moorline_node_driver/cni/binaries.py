"""Runs a real CNI plugin."""

import asyncio
import contextlib
import os
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

import msgspec

from moorline_model.codec import Json, decode, encode
from moorline_node_driver.cni.runtime import CniError, Command, Sandbox

_ONLY_IN_THE_POD = ("sbr", "vrf")
"""All that these plugins make goes with the sandbox. Their DEL fails for ever once that or the interface has gone."""
PLUGIN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Binaries:
    """The executor of a real node: it runs the plugin binaries in `folder`, each for at most `seconds`."""

    folder: Path
    seconds: float = 30

    async def __call__(self, command: Command, sandbox: Sandbox, interface: str, config: Json) -> Json:
        netns = sandbox.netns
        if command == "DEL":  # the plugins check the parent even now, and would fail for ever if it changed or went
            config = {key: value for key, value in config.items() if key != "mtu"}
            if not os.path.exists(netns):
                netns = ""
        try:
            return await self._run(command, sandbox.id, netns, sandbox.args, interface, config)
        except CniError as error:
            if command == "DEL" and config["type"] in _ONLY_IN_THE_POD:
                return {}
            if command == "DEL" and "master" in config and config["master"] not in dict(socket.if_nameindex()).values():
                return {}  # the interface went with its parent
            raise CniError(f"{config['type']} {command} of {interface}: {error}") from None

    async def _run(self, command: str, sandbox: str, netns: str, args: str, interface: str, config: Json) -> Json:
        env = {
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": sandbox,
            "CNI_NETNS": netns,
            "CNI_IFNAME": interface,
            "CNI_ARGS": args,
            "CNI_PATH": str(self.folder),
            "PATH": PLUGIN_PATH,
        }
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                self.folder / config["type"], stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise CniError(f"cannot run it: {error}") from None
        try:
            async with asyncio.timeout(self.seconds):
                output, errors = await process.communicate(encode(config))
        except TimeoutError:
            raise CniError(f"no answer within {self.seconds:g} s") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with the IPAM plugin that it may have started
                await process.wait()
        try:
            answer: Json = decode(output.strip() or b"{}", dict)
        except msgspec.DecodeError:
            raise CniError(f"its output is not JSON: {output[:200]!r}") from None
        if process.returncode:
            message = "; ".join(str(answer[key]) for key in ("msg", "details") if answer.get(key))
            raise CniError(message or errors[-300:].decode(errors="replace") or f"exit status {process.returncode}")
        return answer
