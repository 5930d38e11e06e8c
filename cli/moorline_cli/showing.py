"""Prints reports, as tables or as JSON or YAML."""

import re
import sys
from collections.abc import Iterable, Sequence

import msgspec
import yaml

from moorline_cli.options import Output
from moorline_cli.terminal import say, table
from moorline_common.messages import ClusterReport, SubnetReport
from moorline_model import names
from moorline_model.codec import encode, plain
from moorline_model.reports import GroupReport, PodReport
from moorline_model.shortages import readable


def as_data(output: Output, document: dict[str, object]) -> bool:
    """Prints the document if the format is one for programs, and says whether it did."""
    if output is Output.JSON:
        sys.stdout.buffer.write(msgspec.json.format(encode(document), indent=2) + b"\n")
    elif output is Output.YAML:
        yaml.safe_dump(plain(document), sys.stdout, sort_keys=False)
    return output in (Output.JSON, Output.YAML)


def pods(reports: Sequence[PodReport], *, wide: bool = False) -> None:
    """Reasons are too long for a column, so they follow the table, each with the pods that share it."""
    qualified = any(report.namespace != "default" for report in reports)

    def name(report: PodReport) -> str:
        return f"{report.namespace}/{report.name}" if qualified else report.name

    def row(report: PodReport) -> list[object]:
        links = (f"{a.interface}@{a.parent}" for a in report.attachments)
        vlans = (str(a.vlan) for a in report.attachments if a.vlan)
        addresses = (address for a in report.attachments for address in a.addresses)
        cells: list[object] = [name(report), report.state, report.cluster, report.node]
        cells += map(",".join, (links, vlans, addresses))
        return [*cells, report.phase, ",".join(device.device for device in report.devices)] if wide else cells

    header = ["POD", "STATE", "CLUSTER", "NODE", "INTERFACES", "VLAN", "ADDRESSES", *["PHASE", "DEVICES"] * wide]
    table(header, map(row, reports))
    reasons: dict[str, list[str]] = {}
    for report in reports:
        if report.reason:
            reasons.setdefault(report.reason, []).append(name(report))
        if report.feasible_nodes is not msgspec.UNSET:
            reasons.setdefault(f"fits on {', '.join(report.feasible_nodes) or 'no node'}", []).append(name(report))
    if reasons:
        say()
    for reason, sharing in reasons.items():
        say(f"{', '.join(sharing[:3])}{f' and {len(sharing) - 3} more' * (len(sharing) > 3)}: {reason}")


def clusters(reports: Iterable[ClusterReport]) -> None:
    rows = ((r.name, r.state, r.nodes, r.pods, ",".join(map("=".join, r.labels.items()))) for r in reports)
    table(["CLUSTER", "STATE", "NODES", "PODS", "LABELS"], rows)


def subnets(reports: Sequence[SubnetReport]) -> None:
    def row(r: SubnetReport) -> tuple[object, ...]:
        shares = " ".join(f"{share.cluster}={share.used}/{share.granted}" for share in r.clusters)
        return r.name, r.cidr, r.network, r.total, r.used, r.free, r.held, shares

    table(["SUBNET", "CIDR", "NETWORK", "TOTAL", "USED", "FREE", "HELD", "USED/GRANTED"], map(row, reports))
    if awaited := sorted({cluster for report in reports for cluster in report.waiting_for}):
        say()
        say(f"The hub's store may be out of date. Nothing more is granted until these report: {', '.join(awaited)}")


def groups(reports: Sequence[GroupReport], *, wide: bool = False) -> None:
    """Wide adds each value of each template, with its source."""

    def row(r: GroupReport) -> tuple[object, ...]:
        sizes = r.replicas, r.ready, r.arriving, r.minimum, r.maximum
        node = (_amount(name, r.resources.get(name)) for name in ("cpu", "memory"))
        devices = ",".join(
            ",".join(own) if name == names.DRIVER else f"{name}={len(own)}" for name, own in r.devices.items()
        )
        sources = ",".join(dict.fromkeys(source for source in r.sources.values() if source != "default"))
        return r.group, r.cluster, r.state, *sizes, *node, devices, sources

    def values(r: GroupReport) -> dict[str, object]:
        found: dict[str, object] = {f"resource/{name}": _amount(name, text) for name, text in r.resources.items()}
        found |= {f"label/{key}": value for key, value in r.labels.items()}
        found |= {f"taint/{re.split('[=:]', taint)[0]}": taint for taint in r.taints}
        return found | {f"driver/{name}": ",".join(own) for name, own in r.devices.items()}

    counts = ["REPLICAS", "READY", "ARRIVING", "MIN", "MAX"]
    table(["GROUP", "CLUSTER", "STATE", *counts, "CPU", "MEMORY", "DEVICES", "FROM"], map(row, reports))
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


def _amount(resource: str, text: str | None) -> str | None:
    return readable(resource, int(text)) if text and text.isdecimal() else text
