"""Writes what each role may do as the settings of the hub's NATS servers and of a site's leaf. Pure.

A hub leaves it to a leaf to enforce the leaf's own publish permissions, and a site controls its leaf. So each site has
an account of its own on the hub, and only what the hub's account exports to that one, or imports from it, can cross.
"""

import json
from collections.abc import Iterable
from typing import Any

from moorline_cli.commands.credentials.roster import PEOPLE, Roster
from moorline_common import subjects as s
from moorline_common.bus.credentials import inbox_of
from moorline_model.codec import Json

SCHEDULER, IPAM, AGENT, NODE_DRIVER = (f"moorline://{role}" for role in ("scheduler", "ipam", "agent", "node-driver"))
UI = "moorline://ui"
_HUB = "hub"
_FLEET = "moorline.fleet.*"
_PURGE = "$JS.API.STREAM.PURGE.KV_moorline-{}"
"""For the marks that deleted records leave, and the parts of replaced ones."""
_QUERIES = (
    s.LIST_PODS,
    s.LIST_OBJECTS,
    s.LIST_CLUSTERS,
    s.LIST_SUBNETS,
    s.GROUPS,
    s.EXPLAIN,
    s.BOOKS,
    s.HOLDERS,
    s.HISTORY,
    s.RECENT_HISTORY,
    s.SURVEY,
    s.NODE_HOLDINGS,
    s.HUB_OVERVIEW,
    s.CLUSTER_OVERVIEW,
    s.ABOUT_SCHEDULER,
    s.ABOUT_IPAM,
    s.ABOUT_AGENT,
    s.LIST_NODES,
    s.DRIVER_HEALTH,
)
_SEARCHES = (
    s.HUB_HIGHLIGHTS,
    s.FIND_HUB_PODS,
    s.FIND_HUB_REASONS,
    s.FIND_HUB_WORKLOADS,
    s.CLUSTER_HIGHLIGHTS,
    s.FIND_PODS,
    s.FIND_REASONS,
    s.FIND_WORKLOADS,
    s.FIND_NODES,
    s.FIND_INTERFACES,
)
"""The page's. They list the pods and workloads of every namespace, so a confined submitter may not send them."""
_VIEWER = (*_QUERIES, *_SEARCHES)
_SUBMITTER = (
    *_VIEWER,
    s.SUBMIT,
    s.PREVIEW,
    s.DELETE,
    s.APPLY_SUBNETS,
    s.DELETE_SUBNETS,
    s.APPLY_VLAN_POOLS,
    s.DELETE_VLAN_POOLS,
)
_OPERATOR = (*_SUBMITTER, s.RELEASE_NODE, s.RELEASE_ADDRESSES, s.RETIRE_PODS, s.RETIRE_GRANTS, s.READMIT, s.CORDON)
_CALLS_BY_ROLE = dict(zip(PEOPLE, (_OPERATOR, _SUBMITTER, _VIEWER), strict=True))


def hub_settings(roster: Roster) -> str:
    """Returns the hub's NATS accounts: one for its services and people, and one for each site."""
    scheduler = _user(
        SCHEDULER,
        [
            "moorline.cluster.*.*",
            *_subjects([s.PRESENCE, s.ROLL_CALL, s.CHECKPOINT, s.ROUTERS]),
            _PURGE.format("workloads"),
            *_buckets("workloads", "clusters"),
        ],
        ["moorline.hub.*", "moorline.confined.*.*.*", *_subjects([s.JOIN, s.HEARTBEAT, s.ROLL_CALL])],
    )
    ipam = _user(
        IPAM,
        [
            *_subjects([s.HOLDERS, s.HEARD, s.CAPACITY, s.CHECKPOINT]),
            _PURGE.format("addresses"),
            *_buckets("addresses", "clusters"),
            s.HISTORY_RECORDS,
            *(f"$JS.API.STREAM.{verb}.{s.HISTORY_STREAM}" for verb in ("INFO", "CREATE", "UPDATE", "MSG.GET")),
        ],
        ["moorline.ipam.*", *_subjects([s.JOIN, s.REPORT, s.ADD_HISTORY])],
    )
    people = [
        _user(roster.identity(role, name), _rights(roster, role, name))
        for role in PEOPLE
        for name in roster.named(role)
    ]
    page = _user(UI, _subjects(_VIEWER))
    hub: Json = {"jetstream": "enabled", "users": [scheduler, ipam, page, *people], "exports": [{"stream": _FLEET}]}
    accounts = {_HUB: hub}
    for cluster in roster.named("cluster"):
        name = s.token(cluster)
        account = f"site-{name}"
        inward = f"moorline.cluster.{name}.>"
        outward = f"moorline.site.{name}.*"
        hub["exports"].append({"service": outward, "accounts": [account]})
        hub.setdefault("imports", []).append({"service": {"account": account, "subject": inward}})
        accounts[account] = {
            "users": [{"user": roster.identity("cluster", cluster), "allowed_connection_types": ["LEAFNODE"]}],
            "exports": [{"service": inward, "accounts": [_HUB]}],
            "imports": [
                {"service": {"account": _HUB, "subject": outward}},
                {"stream": {"account": _HUB, "subject": _FLEET}},
            ],
        }
    return _settings(accounts=accounts)


def leaf_settings(cluster: str) -> str:
    """Returns the users of a site's leaf: its agent and its node drivers."""
    name = s.token(cluster)
    from_nodes = _subjects([s.ATTACHED, s.RELEASED, s.CONFLICT, s.FOUND], cluster)
    to_nodes = _subjects([s.RELEASE, s.PROBE, s.TAKE_OVER, s.NODE_HOLDINGS, s.DRIVER_HEALTH], cluster)
    agent = _user(
        AGENT,
        [
            f"moorline.site.{name}.*",
            *(call.subject(cluster) for call in (s.RELEASE, s.PROBE, s.TAKE_OVER, s.DRIVER_HEALTH, s.ARBITRATE)),
        ],
        [f"moorline.cluster.{name}.*", _FLEET, *from_nodes],
    )
    driver = _user(NODE_DRIVER, [*from_nodes, *_subjects([s.SIMULATED_API], cluster)], to_nodes)
    return _settings(authorization={"users": [agent, driver]})


def uplink_settings(roster: Roster) -> str:
    """Returns the setting that tells a site's leaf where to dial the hub."""
    return _settings(url=roster.leaf_url)


def _rights(roster: Roster, role: str, name: str) -> list[str]:
    """Returns the subjects on which a person may send requests."""
    if role != "submitter" or name not in roster.confined:
        return _subjects(_CALLS_BY_ROLE[role])
    own = _subjects(map(s.confined, s.CONFINABLE), *roster.confined[name].names)
    return own + _subjects(call for call in _QUERIES if call not in s.CONFINABLE)


def _subjects(topics: Iterable[s.Topic[Any]], *names: str) -> list[str]:
    """Returns the subjects of the topics, and those on which the parts of large requests and replies travel."""
    found: dict[str, None] = {}
    for topic in topics:
        found[topic.subject(*names)] = None
        if isinstance(topic, s.Call):
            found[s.part_subject(topic.subject(*names))] = None
    return list(found)


def _user(identity: str, publish: list[str], subscribe: Iterable[str] = ()) -> Json:
    """Returns a NATS user's entry.

    A user that serves requests may answer each once, and no user may otherwise publish to an inbox.
    """
    allowed: Json = {"publish": {"allow": publish}, "subscribe": {"allow": [*subscribe, f"{inbox_of(identity)}.>"]}}
    if subscribe:
        allowed["allow_responses"] = True
    return {"user": identity, "allowed_connection_types": ["STANDARD"], "permissions": allowed}


def _buckets(*names: str) -> list[str]:
    """Returns the subjects needed to read, write and create these buckets, but not to delete them."""
    subjects = ["$JS.API.INFO"]
    for name in names:
        stream = f"KV_moorline-{name}"
        subjects += [f"$KV.moorline-{name}.>", f"$JS.FC.{stream}.>", f"$JS.API.CONSUMER.*.{stream}.>"]
        subjects += [f"$JS.API.{verb}.{stream}" for verb in ("STREAM.INFO", "STREAM.CREATE", "STREAM.MSG.GET")]
        subjects += [f"$JS.API.CONSUMER.CREATE.{stream}", f"$JS.API.DIRECT.GET.{stream}.>"]
    return subjects


def _settings(**blocks: object) -> str:
    """Formats a NATS config file. NATS reads JSON values, in which a name can only be text."""
    lines = (f"{key}: {json.dumps(value, indent=1)}\n" for key, value in blocks.items())
    return "# Written by `moorline credentials`.\n" + "".join(lines)
