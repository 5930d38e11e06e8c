"""Prints reports, as tables or as JSON or YAML."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import yaml

from moorline_cli.options import Output
from moorline_cli.terminal import CONTROLS, say, table
from moorline_common.messages import ClusterReport, SubnetReport
from moorline_model import names
from moorline_model.api.reports import GroupReport, PodReport
from moorline_model.codec import encode, plain
from moorline_model.reasons.text import readable


class _Dumper(yaml.SafeDumper):
    """It also quotes the texts that PyYAML would read back as they are, but kubectl would not: `n`, `08`, `1e3`."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"([yYnN]|0[oO][0-7]+|[-+]?[\d_]*\.?[\d_]+([eE][-+]?\d+)?)\Z"), None
)


def as_data(output: Output, document: dict[str, object]) -> bool:
    """Prints the document if the format is one for programs, and says whether it did."""
    if output is Output.JSON:
        _write_json(msgspec.json.format(encode(document), indent=2))
    elif output is Output.YAML:
        as_yaml([document])
    return output in (Output.JSON, Output.YAML)


def as_event(output: Output, document: dict[str, object]) -> None:
    """One of a stream: a line of JSON, or a YAML document."""
    if output is Output.JSON:
        _write_json(encode(document))
    else:
        as_yaml([document], marked=True)


def as_yaml(documents: Iterable[object], *, marked: bool = False) -> None:
    yaml.dump_all(map(plain, documents), sys.stdout, _Dumper, sort_keys=False, explicit_start=marked)
    sys.stdout.flush()


def _write_json(data: bytes) -> None:
    sys.stdout.buffer.write(CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode() + b"\n")
    sys.stdout.buffer.flush()


class Columns(NamedTuple):
    header: list[str]
    row: Callable[[Any], Sequence[object]]

    def print(self, reports: Iterable[object]) -> None:
        table(self.header, map(self.row, reports))


def columns(plural: str, *, wide: bool = False, qualified: bool = False) -> Columns:
    """`qualified` puts the namespace before each pod's name, and not only where it is other than `default`."""
    if plural == "pods":
        header = ["POD", "STATE", "CLUSTER", "NODE", "INTERFACES", "VLAN", "ADDRESSES", *["PHASE", "DEVICES"] * wide]
        return Columns(header, lambda report: _pod_row(report, qualified)[: len(header)])
    if plural == "clusters":
        return Columns(["CLUSTER", "STATE", "NODES", "PODS", "LABELS"], _cluster_row)
    if plural == "subnets":
        return Columns(["SUBNET", "CIDR", "NETWORK", "TOTAL", "USED", "FREE", "HELD", "USED/GRANTED"], _subnet_row)
    counts = ["REPLICAS", "READY", "ARRIVING", "MIN", "MAX"]
    return Columns(["GROUP", "CLUSTER", "STATE", *counts, "CPU", "MEMORY", "DEVICES", "FROM"], _group_row)


def _pod_name(report: PodReport, qualified: bool) -> str:
    return f"{report.namespace}/{report.name}" if qualified or report.namespace != "default" else report.name


def _pod_row(report: PodReport, qualified: bool) -> list[object]:
    links = (f"{a.interface}@{a.parent}" for a in report.attachments)
    vlans = (str(a.vlan) for a in report.attachments if a.vlan)
    addresses = (address for a in report.attachments for address in a.addresses)
    cells: list[object] = [_pod_name(report, qualified), report.state, report.cluster, report.node]
    cells += map(",".join, (links, vlans, addresses))
    return [*cells, report.phase, ",".join(device.device for device in report.devices)]


def _cluster_row(r: ClusterReport) -> tuple[object, ...]:
    return r.name, r.state, r.nodes, r.pods, ",".join(map("=".join, r.labels.items()))


def _subnet_row(r: SubnetReport) -> tuple[object, ...]:
    shares = " ".join(f"{share.cluster}={share.used}/{share.granted}" for share in r.clusters)
    return r.name, r.cidr, r.network, r.total, r.used, r.free, r.held, shares


def _group_row(r: GroupReport) -> tuple[object, ...]:
    sizes = r.replicas, r.ready, r.arriving, r.minimum, r.maximum
    node = (_amount(name, r.resources.get(name)) for name in ("cpu", "memory"))
    devices = ",".join(
        ",".join(own) if name == names.DRIVER else f"{name}={len(own)}" for name, own in r.devices.items()
    )
    sources = ",".join(dict.fromkeys(source for source in r.sources.values() if source != "default"))
    return r.group, r.cluster, r.state, *sizes, *node, devices, sources


def pods(reports: Sequence[PodReport], *, wide: bool = False) -> None:
    """Reasons are too long for a column, so they follow the table, each with the pods that share it."""
    qualified = any(report.namespace != "default" for report in reports)
    columns("pods", wide=wide, qualified=qualified).print(reports)
    reasons: dict[str, list[str]] = {}
    for report in reports:
        name = _pod_name(report, qualified)
        if report.reason:
            reasons.setdefault(report.reason, []).append(name)
        if report.feasible_nodes is not msgspec.UNSET:
            reasons.setdefault(f"fits on {', '.join(report.feasible_nodes) or 'no node'}", []).append(name)
    if reasons:
        say()
    for reason, sharing in reasons.items():
        say(f"{', '.join(sharing[:3])}{f' and {len(sharing) - 3} more' * (len(sharing) > 3)}: {reason}")


def clusters(reports: Iterable[ClusterReport], *, wide: bool = False) -> None:
    columns("clusters", wide=wide).print(reports)


def subnets(reports: Sequence[SubnetReport], *, wide: bool = False) -> None:
    columns("subnets", wide=wide).print(reports)
    if awaited := sorted({cluster for report in reports for cluster in report.waiting_for}):
        say()
        say(f"The hub's store may be out of date. Nothing more is granted until these report: {', '.join(awaited)}")


def groups(reports: Sequence[GroupReport], *, wide: bool = False) -> None:
    """Wide adds each value of each template, with its source."""

    def values(r: GroupReport) -> dict[str, object]:
        found: dict[str, object] = {f"resource/{name}": _amount(name, text) for name, text in r.resources.items()}
        found |= {f"label/{key}": value for key, value in r.labels.items()}
        found |= {f"taint/{re.split('[=:]', taint)[0]}": taint for taint in r.taints}
        return found | {f"driver/{name}": ",".join(own) for name, own in r.devices.items()}

    columns("groups").print(reports)
    if wide and reports:
        say()
        rows = (
            (r.group, r.cluster, key, value, r.sources.get(key)) for r in reports for key, value in values(r).items()
        )
        table(["GROUP", "CLUSTER", "WHAT", "VALUE", "FROM"], rows)
    if any(report.reason for report in reports):
        say()
    for report in (report for report in reports if report.reason):
        say(f"{report.group} in {report.cluster}: {report.reason}")


TABLES: dict[str, Callable[..., None]] = {"pods": pods, "clusters": clusters, "subnets": subnets, "groups": groups}


def _amount(resource: str, text: str | None) -> str | None:
    return readable(resource, int(text)) if text and text.isdecimal() else text
