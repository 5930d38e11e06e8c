"""Prints reports, as tables or as JSON or YAML."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import yaml

from moorline_cli.options import Output
from moorline_cli.resource_names import WORKLOADS
from moorline_cli.terminal import CONTROLS, say, table
from moorline_common.messages import ClusterReport, SubnetReport
from moorline_model import names
from moorline_model.api.reports import GroupReport, ObjectReport, PodReport, VlanPoolReport
from moorline_model.codec import encode, plain
from moorline_model.reasons.text import readable


class _Dumper(yaml.SafeDumper):
    """Also quotes the strings that kubectl, unlike PyYAML, would read as booleans or numbers: `n`, `08`, `1e3`."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"([yYnN]|0[oO][0-7]+|[-+]?[\d_]*\.?[\d_]+([eE][-+]?\d+)?)\Z"), None
)


def as_data(output: Output, document: dict[str, object]) -> bool:
    """Prints the document if the format is one for programs, and returns whether it did."""
    if output is Output.JSON:
        _write_json(msgspec.json.format(encode(document), indent=2))
    elif output is Output.YAML:
        as_yaml([document])
    return output in (Output.JSON, Output.YAML)


def as_event(output: Output, document: dict[str, object]) -> None:
    """Prints one event of a stream, as a line of JSON or as a YAML document."""
    if output is Output.JSON:
        _write_json(encode(document))
    else:
        as_yaml([document], explicit_start=True)


def as_yaml(documents: Iterable[object], *, explicit_start: bool = False) -> None:
    yaml.dump_all(map(plain, documents), sys.stdout, _Dumper, sort_keys=False, explicit_start=explicit_start)
    sys.stdout.flush()


def _write_json(data: bytes) -> None:
    escaped = CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode())
    sys.stdout.buffer.write(escaped.encode() + b"\n")
    sys.stdout.buffer.flush()


class Columns(NamedTuple):
    header: list[str]
    row: Callable[[Any], Sequence[object]]

    def print(self, reports: Iterable[object]) -> None:
        table(self.header, map(self.row, reports))


def columns(plural: str, *, wide: bool = False, qualified: bool = False) -> Columns:
    """Returns the columns of a kind's table. With `qualified`, even a pod in `default` shows its namespace."""
    if plural == "pods":
        header = ["POD", "STATE", "CLUSTER", "NODE", "INTERFACES", "VLAN", "ADDRESSES"]
        if wide:
            header += ["PHASE", "DEVICES"]
        return Columns(header, lambda report: _pod_row(report, qualified)[: len(header)])
    if plural == "clusters":
        return Columns(["CLUSTER", "STATE", "NODES", "PODS", "LABELS"], _cluster_row)
    if plural == "subnets":
        return Columns(
            ["SUBNET", "CIDR", "NETWORK", "TOTAL", "USED", "FREE", "HELD", "KEPT", "USED/GRANTED"], _subnet_row
        )
    if plural == "vlanpools":
        return Columns(["VLANPOOL", "VLANS", "NAMESPACES", "CLUSTERS", "PARENTS"], _vlan_pool_row)
    if plural != "groups":
        return _applied_columns(is_workload=plural in WORKLOADS, with_kind=False, qualified=qualified)
    counts = ["REPLICAS", "READY", "ARRIVING", "MIN", "MAX"]
    return Columns(["GROUP", "CLUSTER", "STATE", *counts, "CPU", "MEMORY", "DEVICES", "FROM"], _group_row)


def _applied_columns(*, is_workload: bool, with_kind: bool, qualified: bool) -> Columns:
    def name(report: ObjectReport) -> str:
        return f"{report.kind.lower()}/" * with_kind + (
            _pod_name(report, qualified) if report.namespace else report.name
        )

    def workload_row(report: ObjectReport) -> tuple[object, ...]:
        shares = (f"{one.cluster}={'?' if one.ready is None else one.ready}/{one.replicas}" for one in report.clusters)
        return (
            name(report),
            report.state,
            f"{report.ready}/{report.replicas}",
            report.updated,
            report.placement,
            " ".join(shares),
        )

    if is_workload:
        return Columns(["NAME", "STATE", "READY", "UP-TO-DATE", "PLACEMENT", "CLUSTERS"], workload_row)
    return Columns(
        ["NAME", "STATE", "CLUSTERS"],
        lambda report: (name(report), report.state, ",".join(share.cluster for share in report.clusters)),
    )


def applied(reports: Sequence[ObjectReport], plural: str = "deployments", *, with_kind: bool = False) -> None:
    """Prints the table of some applied objects, and then their reasons."""
    qualified = any(report.namespace not in ("", "default") for report in reports)
    shown = _applied_columns(is_workload=plural in WORKLOADS, with_kind=with_kind, qualified=qualified)
    shown.print(reports)
    reasons((str(shown.row(report)[0]), report.reason) for report in reports)


def reasons(named: Iterable[tuple[str, str | None]]) -> None:
    """Prints each reason with the names that share it. Reasons are too long for a column."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in named:
        if reason:
            names_by_reason.setdefault(reason, []).append(name)
    if names_by_reason:
        say()
    for reason, sharing in names_by_reason.items():
        more = f" and {len(sharing) - 3} more" if len(sharing) > 3 else ""
        say(f"{', '.join(sharing[:3])}{more}: {reason}")


def _pod_name(report: PodReport | ObjectReport, qualified: bool) -> str:
    return f"{report.namespace}/{report.name}" if qualified or report.namespace != "default" else report.name


def _pod_row(report: PodReport, qualified: bool) -> list[object]:
    attachments = report.attachments
    links = ",".join(f"{attachment.interface}@{attachment.parent}" for attachment in attachments)
    vlans = ",".join(str(attachment.vlan) for attachment in attachments if attachment.vlan)
    addresses = ",".join(address for attachment in attachments for address in attachment.addresses)
    devices = ",".join(device.device for device in report.devices)
    name = _pod_name(report, qualified)
    return [name, report.state, report.cluster, report.node, links, vlans, addresses, report.phase, devices]


def _cluster_row(cluster: ClusterReport) -> tuple[object, ...]:
    labels = ",".join(f"{key}={value}" for key, value in cluster.labels.items())
    return cluster.name, ",".join(filter(None, (cluster.state, cluster.cordon))), cluster.nodes, cluster.pods, labels


def _subnet_row(subnet: SubnetReport) -> tuple[object, ...]:
    shares = " ".join(f"{share.cluster}={share.used}/{share.granted}" for share in subnet.clusters)
    counts = subnet.total, subnet.used, subnet.free, subnet.held, subnet.kept
    return subnet.name, subnet.cidr, subnet.network, *counts, shares


def _vlan_pool_row(pool: VlanPoolReport) -> tuple[object, ...]:
    return pool.name, pool.vlans, ",".join(pool.namespaces), ",".join(pool.clusters), ",".join(pool.parents)


def _group_row(group: GroupReport) -> tuple[object, ...]:
    sizes = group.replicas, group.ready, group.arriving, group.minimum, group.maximum
    cpu = _amount("cpu", group.resources.get("cpu"))
    memory = _amount("memory", group.resources.get("memory"))
    devices = ",".join(
        ",".join(device_names) if driver == names.DRIVER else f"{driver}={len(device_names)}"
        for driver, device_names in group.devices.items()
    )
    sources = ",".join(dict.fromkeys(source for source in group.sources.values() if source != "default"))
    return group.group, group.cluster, group.state, *sizes, cpu, memory, devices, sources


def pods(reports: Sequence[PodReport], *, wide: bool = False) -> None:
    """Prints the pods' table, and then their reasons."""
    qualified = any(report.namespace != "default" for report in reports)
    columns("pods", wide=wide, qualified=qualified).print(reports)
    reasons((_pod_name(report, qualified), note) for report in reports for note in _notes(report))


def _notes(report: PodReport) -> Iterator[str | None]:
    yield report.reason
    if report.victims:
        victims = ", ".join(f"{victim.namespace}/{victim.name} on {victim.node}" for victim in report.victims)
        yield f"takes the place of {victims}"
    if report.feasible_nodes is not msgspec.UNSET:
        yield f"fits on {', '.join(report.feasible_nodes) or 'no node'}"


def clusters(reports: Iterable[ClusterReport], *, wide: bool = False) -> None:
    columns("clusters", wide=wide).print(reports)


def subnets(reports: Sequence[SubnetReport], *, wide: bool = False) -> None:
    columns("subnets", wide=wide).print(reports)
    if awaited := sorted({cluster for report in reports for cluster in report.waiting_for}):
        say()
        say(f"The hub's store may be out of date. Nothing more is granted until these report: {', '.join(awaited)}")


def link_cells(interface: str, parent: str, vlan: int | None, trunk: str) -> tuple[str, str]:
    """Returns the columns INTERFACE and VLAN of `who`."""
    return f"{interface}@{parent}" if parent else interface, ",".join(str(ids) for ids in (vlan, trunk) if ids)


def vlan_pools(reports: Iterable[VlanPoolReport], *, wide: bool = False) -> None:
    columns("vlanpools", wide=wide).print(reports)


def groups(reports: Sequence[GroupReport], *, wide: bool = False) -> None:
    """Prints the groups' table and their reasons. `wide` adds each value of each template, with its source."""
    columns("groups").print(reports)
    if wide and reports:
        say()
        rows = (
            (report.group, report.cluster, key, value, report.sources.get(key))
            for report in reports
            for key, value in _template_values(report).items()
        )
        table(["GROUP", "CLUSTER", "WHAT", "VALUE", "FROM"], rows)
    if with_reasons := [report for report in reports if report.reason]:
        say()
        for report in with_reasons:
            say(f"{report.group} in {report.cluster}: {report.reason}")


def _template_values(group: GroupReport) -> dict[str, object]:
    """Returns the values of the group's node template, under the keys that `sources` uses."""
    values: dict[str, object] = {f"resource/{name}": _amount(name, text) for name, text in group.resources.items()}
    values |= {f"label/{key}": value for key, value in group.labels.items()}
    values |= {f"taint/{re.split('[=:]', taint)[0]}": taint for taint in group.taints}
    return values | {f"driver/{driver}": ",".join(device_names) for driver, device_names in group.devices.items()}


TABLES: dict[str, Callable[..., None]] = {
    "pods": pods,
    "clusters": clusters,
    "subnets": subnets,
    "vlanpools": vlan_pools,
    "groups": groups,
}


def _amount(resource: str, text: str | None) -> str | None:
    return readable(resource, int(text)) if text and text.isdecimal() else text
