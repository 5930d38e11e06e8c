"""Keeps a fleet's credentials in the Secrets of the one cluster that runs both the hub and a site."""

import base64
from collections.abc import Callable

from moorline_cli.commands.credentials.issuer import Files, roster_of, secret, secrets_of, within
from moorline_cli.commands.credentials.roster import PEOPLE
from moorline_cli.installation import SECRET, Secret
from moorline_kube.client import KubeClient, guarded
from moorline_model import names
from moorline_model.codec import Json, decode, digest, encode

_AUTHORITY = names.HUB_NAMESPACE, "moorline-authority"
_FILES = "files.json"


async def update(client: KubeClient, change: Callable[[Files], Files]) -> list[str]:
    """Applies a change to the stored files, and returns the names of the Secrets that were written.

    The first Secret holds every file and the others derive from it, so a run that was cut short can be repeated.
    """
    stored = await client.get(SECRET, _AUTHORITY)
    old = decode(base64.b64decode(stored.data.get(_FILES, "")), dict[str, str]) if stored else {}
    files = change(old)
    roster = roster_of(files)
    clusters = roster.named("cluster")
    if len(clusters) != 1:
        raise ValueError(
            f"--in-cluster serves exactly one cluster, and there would be: {', '.join(clusters) or 'none'}"
        )
    authority = secret(*_AUTHORITY, {_FILES: encode(dict(sorted(files.items()))).decode()})
    written = []
    if await _write(client, stored, authority):
        written.append(_AUTHORITY)
    people = [
        secret(names.HUB_NAMESPACE, f"moorline-{role}-{name}", within(files, f"{role}s/{name}"))
        for role in PEOPLE
        for name in roster.named(role)
    ]
    for body in (*secrets_of(files, "hub"), *secrets_of(files, f"clusters/{clusters[0]}"), *people):
        key = body["metadata"]["namespace"], body["metadata"]["name"]
        if await _write(client, await client.get(SECRET, key), body):
            written.append(key)
    return ["/".join(key) for key in written]


async def _write(client: KubeClient, present: Secret | None, body: Json) -> bool:
    """Creates or updates a Secret, and returns whether it had to."""
    if present is None:
        await client.create(SECRET, body)
    elif present.data != body["data"]:
        revision = {"annotations": {names.CREDENTIALS: digest(body["data"])[:16]}}
        data = dict.fromkeys(present.data) | body["data"]
        await client.update(SECRET, present.key, guarded(present, {"metadata": revision, "data": data}))
    return present is None or present.data != body["data"]
