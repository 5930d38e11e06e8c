"""Judges the facts of a fleet. Pure."""

from collections.abc import Iterator

from moorline_cli.commands.doctor import node_checks
from moorline_cli.commands.doctor.facts import BusFacts
from moorline_cli.commands.doctor.results import Check, Unread
from moorline_cli.wording import counted, listed
from moorline_common import messages as m

_DAY = 86400
_WARNING_DAYS = 30
_RETIRE = "If it is gone for good, run `moorline retire NAME`."
_RIGHTS = "Use a viewer's credentials or better. After an upgrade, run `moorline credentials` and update the hub."


def judge(facts: BusFacts) -> Iterator[Check]:
    yield Check("nats", "ok", facts.url)
    yield _jetstream(facts)
    for service, answer in (("scheduler", facts.clusters), ("ipam", facts.subnets)):
        if isinstance(answer, Unread):
            remedy = (
                f"Start `moorline {service}`, or read `kubectl -n moorline-hub logs deployment/moorline-{service}`."
            )
            yield Check(service, "failed", answer.why, _RIGHTS if answer.refused else remedy)
        else:
            yield Check(service, "ok", "it answers")
    yield _grants(facts.subnets)
    yield _clusters(facts.clusters)
    yield _pods(facts.overview)
    for name, site in facts.sites.items():
        if isinstance(site.nodes, Unread):
            remedy = _RIGHTS if site.nodes.refused else "Read that agent's log. If it is an older version, upgrade it."
            yield Check("node-drivers", "warning", f"cannot list the nodes of {name}: {site.nodes.why}", remedy)
    if nodes := {name: site.nodes for name, site in facts.sites.items() if not isinstance(site.nodes, Unread)}:
        yield from node_checks.drivers(nodes, {name: facts.sites[name].drivers for name in nodes})
        yield from node_checks.nics(nodes)
    else:
        yield Check("node-drivers", "skipped", "no cluster lists its nodes")
    told = list(_told(facts))
    yield _credentials([(who, about) for who, about in told if isinstance(about, m.About)], facts.now)
    yield _versions(told)


def _jetstream(facts: BusFacts) -> Check:
    if not isinstance(facts.clusters, Unread) or not isinstance(facts.subnets, Unread):
        return Check("jetstream", "ok", "the hub reads its store")
    if facts.jetstream:
        return Check("jetstream", "skipped", "it is switched on, but no service answers that could try it")
    remedy = "Start nats-server with --jetstream and a --store_dir. If this is a site's leaf, give the hub's URL."
    return Check("jetstream", "failed", "it is switched off on this server", remedy)


def _grants(subnets: m.Subnets | Unread) -> Check:
    if isinstance(subnets, Unread):
        return Check("grants", "skipped", "only the ipam service could tell")
    if awaited := sorted({name for each in subnets.subnets for name in each.waiting_for}):
        message = f"no more addresses are granted until these report: {listed(awaited)}"
        return Check("grants", "failed", message, f"Bring each one's agent back on the bus. {_RETIRE}")
    return Check("grants", "ok", f"{counted(len(subnets.subnets), 'Subnet')}; no report is awaited")


def _clusters(clusters: m.Clusters | Unread) -> Check:
    if isinstance(clusters, Unread):
        return Check("clusters", "skipped", "only the scheduler could tell")
    if clusters.awaited:
        message = f"the hub is recovering, and waits to hear what these hold: {listed(clusters.awaited)}"
        return Check("clusters", "failed", message, f"Bring each one's agent back on the bus. {_RETIRE}")
    if returned := [each.name for each in clusters.clusters if each.state == "retired"]:
        remedy = "Run `moorline audit`, and delete what is there twice. Then run `moorline readmit NAME`."
        return Check("clusters", "failed", f"retired, but answering again: {listed(returned)}", remedy)
    if silent := [each.name for each in clusters.clusters if each.state == "silent"]:
        remedy = f"Run `moorline doctor --kubeconfig FILE` on each, and see that its leaf reaches the hub. {_RETIRE}"
        return Check("clusters", "failed", f"silent: {listed(silent)}", remedy)
    if not clusters.clusters:
        return Check("clusters", "failed", "none has joined", "Start an agent, and see that it reaches this bus.")
    return Check("clusters", "ok", f"{len(clusters.clusters)} ready: {listed(c.name for c in clusters.clusters)}")


def _pods(overview: m.HubOverview | Unread) -> Check:
    if isinstance(overview, Unread):
        return Check("pods", "skipped", "only the scheduler could tell")
    if copies := [f"{pod} in {' and '.join(homes)}" for pod, homes in overview.duplicates.items()]:
        remedy = "`moorline delete pod NAME` deletes every copy, and `kubectl delete pod` in a cluster deletes one."
        return Check("pods", "failed", f"running more than once: {listed(copies)}", remedy)
    return Check("pods", "ok", f"{overview.submitted} submitted; none runs twice")


def _told(facts: BusFacts) -> Iterator[tuple[str, m.About | Unread]]:
    yield "this command", facts.own
    for service, replicas in facts.hub.items():
        if isinstance(replicas, Unread):
            yield service, replicas
        else:
            yield from ((service, each) for each in replicas)
    for name, site in facts.sites.items():
        yield f"agent of {name}", site.agent
        yield from ((f"node drivers of {name}", each) for each in {driver.about for driver in site.drivers.values()})


def _credentials(told: list[tuple[str, m.About]], now: float) -> Check:
    left = sorted(((about.credentials_expire - now) / _DAY, who) for who, about in told if about.credentials_expire)
    if not left:
        return Check("credentials", "skipped", "the bus is open")
    remedy = "Run `moorline credentials --folder DIR` again, apply the Secrets, and restart those that use them."
    days, soon = int(left[0][0]), dict.fromkeys(who for days, who in left if days < _WARNING_DAYS)
    if expired := dict.fromkeys(who for days, who in left if days <= 0):  # it goes on until it has to connect again
        return Check("credentials", "failed", f"expired: {listed(expired)}", remedy)
    if soon:
        return Check("credentials", "warning", f"expiring, the first in {counted(days, 'day')}: {listed(soon)}", remedy)
    return Check("credentials", "ok", f"good for {days} more days")


def _versions(told: list[tuple[str, m.About | Unread]]) -> Check:
    """Versions work together, so a mix is an upgrade to finish and not a failure."""
    holders: dict[str, dict[str, None]] = {}
    for who, about in told:
        holders.setdefault("unknown" if isinstance(about, Unread) else about.version, {})[who] = None
    if len(holders) == 1:
        return Check("versions", "ok", f"{next(iter(holders))} on all that answer")
    message = "; ".join(f"{version}: {listed(who)}" for version, who in sorted(holders.items()))
    return Check("versions", "warning", message, "Finish the upgrade: the hub first, then each site, and this command.")
