"""The roster says who belongs to a fleet, and where its hub is. Pure."""

import ipaddress
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Literal

from msgspec.structs import replace

from moorline_model.codec import Record
from moorline_model.k8s.meta import check_name

PEOPLE = ("operator", "submitter", "viewer")
HUB_SERVICE = "moorline-nats.moorline-hub.svc"
LEAF_PORT = 7422


class Confinement(Record, frozen=True):
    """An empty tuple is no limit."""

    namespaces: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, str]:
        """What fills the subjects that the submitter may use."""
        return ",".join(self.namespaces), ",".join(self.clusters)


class Roster(Record, frozen=True, omit_defaults=False):
    hosts: tuple[str, ...] = ()
    """The hub's names outside its cluster. Sites dial the first."""
    leaf_port: int = LEAF_PORT
    members: dict[str, str] = {}
    """From ROLE/NAME to a serial that is new each time the name is added, so that a revoked certificate stays so."""
    confined: dict[str, Confinement] = {}
    """By the names of submitters."""
    version: Literal[1, 2] = 1
    """It is 2 if a submitter is confined, so that a release which would lift that limit refuses the roster."""

    def named(self, role: str) -> list[str]:
        """Returns the names of the members that have a role, sorted."""
        members = (member.partition("/") for member in self.members)
        return sorted(name for member_role, _, name in members if member_role == role)

    def identity(self, role: str, name: str) -> str:
        """Returns the URI that a member's certificate carries, which NATS takes as its user name."""
        return f"moorline://{role}/{name}/{self.members[f'{role}/{name}']}"

    @property
    def leaf_url(self) -> str:
        host = self.hosts[0] if self.hosts else HUB_SERVICE
        return f"tls://{f'[{host}]' if ':' in host else host}:{self.leaf_port}"


def changed(
    roster: Roster,
    added: Mapping[str, Iterable[str]],
    revoked: Collection[str],
    hosts: Iterable[str],
    leaf_port: int | None,
    serial: Callable[[], str],
    confinement: Confinement | None = None,
) -> Roster:
    """Returns the roster with members revoked and added, and with the hub's new address.

    Revoking and adding one name replaces its credentials. Added submitters get the `confinement`. Raises ValueError.
    """
    members = dict(roster.members)
    for member in dict.fromkeys(revoked):
        if members.pop(member, None) is None:
            raise ValueError(f"cannot revoke {member!r}: the members are {', '.join(roster.members) or 'none'}")
    for role, names in added.items():
        for name in names:
            try:
                members.setdefault(f"{role}/{check_name(name)}", serial())
            except ValueError as error:
                raise ValueError(f"--{role} {error}") from None
    confined = {name: limit for name, limit in roster.confined.items() if f"submitter/{name}" not in revoked}
    if confinement:
        for name in confinement.namespaces:
            check_name(name, dots=False)
        for name in confinement.clusters:
            check_name(name)
        confined |= dict.fromkeys(added.get("submitter", ()), confinement)
    return replace(
        roster,
        confined=confined,
        version=2 if confined else 1,
        hosts=tuple(dict.fromkeys(map(_checked_host, hosts))) or roster.hosts,
        leaf_port=leaf_port or roster.leaf_port,
        members=dict(sorted(members.items())),
    )


def _checked_host(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text.partition("%")[0]))
    except ValueError:
        if len(text) > 253 or not re.fullmatch(r"[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*", text.lower()):
            raise ValueError(f"--hub {text!r}: expected a DNS name or an IP address, with no scheme or port") from None
        return text.lower()
