"""`moorline credentials` makes, renews and revokes the certificates and NATS settings of a fleet."""

import asyncio
import datetime
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

from moorline_cli.commands.credentials import folder, in_cluster, keeper
from moorline_cli.commands.credentials.issuer import Files, issue, roster_of
from moorline_cli.commands.credentials.roster import Confinement, changed
from moorline_cli.terminal import CommandError, say, usage
from moorline_kube.client import ApiError
from moorline_kube.rest import RestClient


def run(
    home: Path | None,
    added: Mapping[str, list[str]],
    revoked: list[str],
    hosts: list[str],
    leaf_port: int | None,
    days: int,
    confinement: Confinement | None = None,
    *,
    keep: bool = False,
) -> None:
    """Updates the credentials in a folder. With no folder, it works on the Secrets of the cluster that it runs in."""

    def change(old: Files) -> Files:
        roster = changed(roster_of(old), added, revoked, hosts, leaf_port, lambda: secrets.token_hex(8), confinement)
        return issue(old, roster, datetime.datetime.now(datetime.UTC), datetime.timedelta(days=days))

    if keep:
        asyncio.run(keeper.keep(change))
        return
    with usage():
        lines = _in_folder(home, change) if home else asyncio.run(_in_cluster(change))
    for line in lines or ["Nothing changed."]:
        say(line)


def _in_folder(home: Path, change: Callable[[Files], Files]) -> list[str]:
    try:
        paths = [home / path for path in folder.update(home, change)]
    except OSError as error:
        raise CommandError(f"cannot use {error.filename or home}: {error.strerror}") from None
    manifests = [path for path in paths if path.name == "secrets.yaml" and path.exists()]
    people = {path.parent for path in paths if path.parent.parent.name in ("operators", "submitters", "viewers")}
    lines = [f"wrote {path}" for path in sorted(people) if path.exists()]
    lines += [f"wrote {path}" for path in manifests]
    if manifests:
        lines.append("Apply each secrets.yaml to its cluster, and restart the pods that use it.")
    return lines


async def _in_cluster(change: Callable[[Files], Files]) -> list[str]:
    async with RestClient.open(None) as client:
        try:
            return [f"wrote Secret {name}" for name in await in_cluster.update(client, change)]
        except ApiError as error:
            raise CommandError(f"cannot keep the credentials in this cluster: {error}") from None
