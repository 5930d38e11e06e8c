"""Runs a list of CNI plugins as the specification asks: ADD in order, DEL in reverse."""

from typing import Literal, Protocol, TypeAlias

from moorline_model.codec import Json, Record
from moorline_node_driver import metrics

Command: TypeAlias = Literal["ADD", "DEL"]


class CniError(Exception):
    """Says why a CNI call failed. The message reaches the pod's events."""


class Sandbox(Record, frozen=True):
    """A pod's sandbox, as the container runtime describes it to CNI plugins."""

    id: str
    pod_uid: str
    netns: str = ""
    args: str = ""


class LinkSetup(Record, frozen=True):
    """What the driver itself does to a link, after the plugin that makes it and before the others."""

    mac: str = ""
    is_silent: bool = False
    """The link must send nothing, so the driver also sets its addresses and routes."""
    addresses: tuple[str, ...] = ()
    routes: tuple[Json, ...] = ()

    def applied_to(self, result: Json, interface: str) -> Json:
        """Returns the plugin's result as if the plugin had done this too."""
        links = result.get("interfaces") or []
        index = next(n for n, link in enumerate(links) if link.get("name") == interface and link.get("sandbox"))
        changed = [link | {"mac": self.mac} if n == index and self.mac else link for n, link in enumerate(links)]
        ips = [{"address": one, "interface": index, "version": "6" if ":" in one else "4"} for one in self.addresses]
        return result | {"interfaces": changed} | ({"ips": ips, "routes": list(self.routes)} if self.is_silent else {})


class Chain(Record, frozen=True):
    """One interface's plugins, and the result of ADD once there is one."""

    interface: str
    plugins: tuple[Json, ...]
    result: Json | None = None
    setup: LinkSetup | None = None
    standby: bool = False
    """Another pod answers for the interface's addresses, so they are neither probed nor announced."""


class Executor(Protocol):
    """Runs one CNI plugin."""

    async def __call__(
        self, command: Command, sandbox: Sandbox, interface: str, config: Json, setup: LinkSetup | None = None
    ) -> Json:
        """Returns the plugin's result, once the link is set up too. Raises CniError."""


async def add(execute: Executor, sandbox: Sandbox, chain: Chain) -> Json:
    """Runs ADD on each plugin, and returns the last result. It stops at the first error, after which a DEL is owed."""
    result: Json = {}
    for number, plugin in enumerate(chain.plugins):
        config = plugin | ({"prevResult": result} if result else {})
        with metrics.CNI_ADD.time():
            if number == 0 and chain.setup:
                made = await execute("ADD", sandbox, chain.interface, config, chain.setup)
                result = chain.setup.applied_to(made, chain.interface)
            else:
                result = await execute("ADD", sandbox, chain.interface, config)
    return result


async def delete(execute: Executor, sandbox: Sandbox, chain: Chain) -> None:
    """Runs DEL on every plugin in reverse, even after an error, and then raises the last error."""
    errors = []
    for plugin in reversed(chain.plugins):
        try:
            with metrics.CNI_DEL.time():
                await execute("DEL", sandbox, chain.interface, _with_result(plugin, chain))
        except CniError as error:
            errors.append(error)
    if errors:
        raise errors[-1]


def _with_result(plugin: Json, chain: Chain) -> Json:
    """Adds the result of ADD as `prevResult`, if the plugin's version takes it.

    A result for DEL came with version 0.4.0.
    """
    old = plugin["cniVersion"].startswith(("0.1.", "0.2.", "0.3."))
    return plugin if old or not chain.result else plugin | {"prevResult": chain.result}
