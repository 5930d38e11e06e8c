"""Works out every file of a fleet's credentials from its roster and the files that it had. No I/O.

There are three kinds of authority, since NATS lets any certificate of the routes' authority join the hub as a server,
and since what runs at a site should hold nothing that the hub, or another site, would accept.
"""

import base64
import datetime
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import msgspec

from moorline_cli.commands.credentials import certificates, permissions
from moorline_cli.commands.credentials.certificates import CLIENT, SERVER, CertificateRequest, KeyPair, client, host
from moorline_cli.commands.credentials.roster import HUB_SERVICE, PEOPLE, Roster
from moorline_common.bus.credentials import AUTHORITY, CERTIFICATE, KEY, SITES
from moorline_model import names
from moorline_model.codec import Json, decode, encode

Files: TypeAlias = Mapping[str, str]
"""By path within the fleet's folder."""
ROSTER = "roster.json"
HUB_NAMESPACE = "moorline-hub"
_ROUTES = "*.moorline-routes.moorline-hub.svc"
_LEAF_SERVICE = "moorline-leaf.moorline-system.svc"
_LOOPBACK = ("localhost", "127.0.0.1")


def roster_of(files: Files) -> Roster:
    """Raises ValueError."""
    try:
        return decode(files.get(ROSTER, "{}"), Roster)
    except msgspec.DecodeError as error:
        raise ValueError(f"{ROSTER}: {error}") from None


def issue(old: Files, roster: Roster, now: datetime.datetime, life: datetime.timedelta) -> Files:
    """Keeps whatever is still right. Raises ValueError."""
    new, before = {ROSTER: msgspec.json.format(encode(roster)).decode() + "\n"}, roster_of(old)

    def found(folder: str) -> KeyPair | None:
        if f"{folder}/{KEY}" not in old or f"{folder}/{CERTIFICATE}" not in old:
            return None
        return KeyPair.read(old[f"{folder}/{CERTIFICATE}"], old[f"{folder}/{KEY}"])

    def put(folder: str, pair: KeyPair) -> KeyPair:
        new[f"{folder}/{CERTIFICATE}"], new[f"{folder}/{KEY}"] = pair.certificate_text, pair.key_text
        return pair

    def authority(name: str, title: str, *, known: bool) -> KeyPair:
        """A lost one is not quietly replaced: that would lock out all who trust it."""
        folder = f"authorities/{name}"
        try:
            pair = found(folder) if known else certificates.new_authority(f"{title} authority", now)
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from None
        if pair is None:
            raise ValueError(f"{folder} is missing: restore it, or start again in an empty folder")
        return put(folder, pair)

    def signed(folder: str, by: KeyPair, request: CertificateRequest) -> None:
        try:
            pair = found(folder)
        except ValueError:
            pair = None
        put(folder, pair if pair and pair.serves(request, by, now) else certificates.sign(request, by, now, life))
        new[f"{folder}/{AUTHORITY}"] = by.certificate_text

    hub, routes = (authority(name, name, known=ROSTER in old) for name in ("hub", "routes"))
    signed(
        "hub/nats",
        hub,
        CertificateRequest("hub", [*map(host, dict.fromkeys((HUB_SERVICE, *roster.hosts, *_LOOPBACK)))], [SERVER]),
    )
    new["hub/nats/accounts.conf"] = permissions.hub_settings(roster)
    signed("hub/routes", routes, CertificateRequest("routes", [host(_ROUTES)], [SERVER, CLIENT]))
    signed("hub/scheduler", hub, client("scheduler", permissions.SCHEDULER))
    signed("hub/ipam", hub, client("ipam", permissions.IPAM))
    new[f"hub/scheduler/{SITES}"] = new[f"hub/ipam/{SITES}"] = "".join(f"{name}\n" for name in roster.named("cluster"))
    for role in PEOPLE:
        for name in roster.named(role):
            signed(f"{role}s/{name}", hub, client(role, roster.identity(role, name)))
    for name in roster.named("cluster"):
        home, member = f"clusters/{name}", f"cluster/{name}"
        site = authority(home, "site", known=before.members.get(member) == roster.members[member])
        signed(f"{home}/uplink", hub, client("site", roster.identity("cluster", name)))
        signed(f"{home}/leaf", site, CertificateRequest("leaf", [*map(host, (_LEAF_SERVICE, *_LOOPBACK))], [SERVER]))
        signed(f"{home}/agent", site, client("agent", permissions.AGENT))
        signed(f"{home}/node-driver", site, client("node driver", permissions.NODE_DRIVER))
        new[f"{home}/uplink/hub.conf"] = permissions.uplink_settings(roster)
        new[f"{home}/leaf/users.conf"] = permissions.leaf_settings(name)
        new[f"{home}/agent/cluster"] = new[f"{home}/node-driver/cluster"] = name
    return new


def secret(namespace: str, name: str, data: Files) -> Json:
    metadata = {"namespace": namespace, "name": name, "labels": {"app.kubernetes.io/part-of": "moorline"}}
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in sorted(data.items())}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded}


def within(files: Files, folder: str) -> Files:
    return {path.removeprefix(f"{folder}/"): text for path, text in files.items() if path.startswith(f"{folder}/")}


def secrets_of(files: Files, home: str) -> Iterator[Json]:
    """For `hub` or `clusters/NAME`: a Secret for each of its folders, named as the manifests expect."""
    for part in sorted({path.partition("/")[0] for path in within(files, home) if "/" in path}):
        namespace = HUB_NAMESPACE if home == "hub" else names.NAMESPACE
        yield secret(namespace, f"moorline-{part}", within(files, f"{home}/{part}"))
