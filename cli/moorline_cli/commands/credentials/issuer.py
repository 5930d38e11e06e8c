"""Works out every file of a fleet's credentials from its roster and the files that it had. No I/O.

There are three kinds of authority, since NATS lets any certificate of the routes' authority join the hub as a server,
and since what runs at a site should hold nothing that the hub, or another site, would accept.
"""

import base64
import datetime
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import msgspec

from moorline_cli.commands.credentials import permissions
from moorline_cli.commands.credentials.roster import HUB_SERVICE, PEOPLE, Roster
from moorline_common import certificates
from moorline_common.bus.credentials import AUTHORITY, CERTIFICATE, KEY, SCOPE, SITES
from moorline_common.certificates import CLIENT, SERVER, CertificateRequest, KeyPair, client, host
from moorline_model import names
from moorline_model.codec import Json, decode, encode

Files: TypeAlias = Mapping[str, str]
"""By path within the fleet's folder."""
ROSTER = "roster.json"
_ROUTES = "*.moorline-routes.moorline-hub.svc"
_LEAF_SERVICE = "moorline-leaf.moorline-system.svc"
_LOOPBACK = ("localhost", "127.0.0.1")


def roster_of(files: Files) -> Roster:
    """Reads the roster from the files, or returns an empty one if they have none. Raises ValueError."""
    try:
        return decode(files.get(ROSTER, "{}"), Roster)
    except msgspec.DecodeError as error:
        raise ValueError(f"{ROSTER}: {error}") from None


def issue(old: Files, roster: Roster, now: datetime.datetime, life: datetime.timedelta) -> Files:
    """Returns every file that the roster needs, keeping each old certificate that is still right. Raises ValueError."""
    new = {ROSTER: msgspec.json.format(encode(roster)).decode() + "\n"}
    old_roster = roster_of(old)

    def old_pair(folder: str) -> KeyPair | None:
        if f"{folder}/{KEY}" not in old or f"{folder}/{CERTIFICATE}" not in old:
            return None
        return KeyPair.read(old[f"{folder}/{CERTIFICATE}"], old[f"{folder}/{KEY}"])

    def put(folder: str, pair: KeyPair) -> KeyPair:
        new[f"{folder}/{CERTIFICATE}"] = pair.certificate_text
        new[f"{folder}/{KEY}"] = pair.key_text
        return pair

    def authority(name: str, title: str, *, known: bool) -> KeyPair:
        """Keeps a known authority, or makes a new one.

        A lost one is not quietly replaced: that would lock out all who trust it.
        """
        folder = f"authorities/{name}"
        try:
            pair = old_pair(folder) if known else certificates.new_authority(f"{title} authority", now)
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from None
        if pair is None:
            raise ValueError(f"{folder} is missing: restore it, or start again in an empty folder")
        return put(folder, pair)

    def certify(folder: str, signer: KeyPair, request: CertificateRequest) -> None:
        try:
            pair = old_pair(folder)
        except ValueError:
            pair = None
        if pair is None or not pair.serves(request, signer, now):
            pair = certificates.sign(request, signer, now, life)
        put(folder, pair)
        new[f"{folder}/{AUTHORITY}"] = signer.certificate_text

    hub = authority("hub", "hub", known=ROSTER in old)
    routes = authority("routes", "routes", known=ROSTER in old)
    hub_names = [host(name) for name in dict.fromkeys((HUB_SERVICE, *roster.hosts, *_LOOPBACK))]
    certify("hub/nats", hub, CertificateRequest("hub", hub_names, [SERVER]))
    new["hub/nats/accounts.conf"] = permissions.hub_settings(roster)
    certify("hub/routes", routes, CertificateRequest("routes", [host(_ROUTES)], [SERVER, CLIENT]))
    certify("hub/scheduler", hub, client("scheduler", permissions.SCHEDULER))
    certify("hub/ipam", hub, client("ipam", permissions.IPAM))
    certify("hub/ui", hub, client("ui", permissions.UI))
    new[f"hub/scheduler/{SITES}"] = new[f"hub/ipam/{SITES}"] = "".join(f"{name}\n" for name in roster.named("cluster"))
    for role in PEOPLE:
        for name in roster.named(role):
            certify(f"{role}s/{name}", hub, client(role, roster.identity(role, name)))
    for name, confinement in roster.confined.items():
        new[f"submitters/{name}/{SCOPE}"] = "".join(f"{line}\n" for line in confinement.names)
    for name in roster.named("cluster"):
        home = f"clusters/{name}"
        member = f"cluster/{name}"
        site = authority(home, "site", known=old_roster.members.get(member) == roster.members[member])
        certify(f"{home}/uplink", hub, client("site", roster.identity("cluster", name)))
        certify(f"{home}/leaf", site, CertificateRequest("leaf", [*map(host, (_LEAF_SERVICE, *_LOOPBACK))], [SERVER]))
        certify(f"{home}/agent", site, client("agent", permissions.AGENT))
        certify(f"{home}/node-driver", site, client("node driver", permissions.NODE_DRIVER))
        new[f"{home}/uplink/hub.conf"] = permissions.uplink_settings(roster)
        new[f"{home}/leaf/users.conf"] = permissions.leaf_settings(name)
        new[f"{home}/agent/cluster"] = new[f"{home}/node-driver/cluster"] = name
    return new


def secret(namespace: str, name: str, data: Files) -> Json:
    """Returns the manifest of a Secret that holds the files."""
    metadata = {"namespace": namespace, "name": name, "labels": {"app.kubernetes.io/part-of": "moorline"}}
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in sorted(data.items())}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded}


def within(files: Files, folder: str) -> Files:
    """Returns the files under a folder, by their paths relative to it."""
    return {path.removeprefix(f"{folder}/"): text for path, text in files.items() if path.startswith(f"{folder}/")}


def secrets_of(files: Files, home: str) -> Iterator[Json]:
    """Yields a Secret for each folder under `hub` or `clusters/NAME`, named as the manifests expect."""
    for part in sorted({path.partition("/")[0] for path in within(files, home) if "/" in path}):
        namespace = names.HUB_NAMESPACE if home == "hub" else names.NAMESPACE
        yield secret(namespace, f"moorline-{part}", within(files, f"{home}/{part}"))
