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


class Chain(Record, frozen=True):
    """One interface's plugins, and the result of ADD once there is one."""

    interface: str
    plugins: tuple[Json, ...]
    result: Json | None = None


class Executor(Protocol):
    """Runs one CNI plugin."""

    async def __call__(self, command: Command, sandbox: Sandbox, interface: str, config: Json) -> Json:
        """Returns the plugin's result. Raises CniError."""


async def add(execute: Executor, sandbox: Sandbox, chain: Chain) -> Json:
    """Runs ADD on each plugin, and returns the last result. It stops at the first error, after which a DEL is owed."""
    result: Json = {}
    for plugin in chain.plugins:
        with metrics.CNI_ADD.time():
            result = await execute("ADD", sandbox, chain.interface, plugin | ({"prevResult": result} if result else {}))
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
