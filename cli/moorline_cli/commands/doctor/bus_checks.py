"""Checks the facts that were gathered from a fleet over the bus. Pure."""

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
    """Yields the result of every check of the fleet, in the order in which they are printed."""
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
    nodes = {name: site.nodes for name, site in facts.sites.items() if not isinstance(site.nodes, Unread)}
    if nodes:
        yield from node_checks.drivers(nodes, {name: facts.sites[name].drivers for name in nodes})
        yield from node_checks.nics(nodes)
    else:
        yield Check("node-drivers", "skipped", "no cluster lists its nodes")
    components = list(_components(facts))
    yield _credentials([(name, about) for name, about in components if isinstance(about, m.About)], facts.now)
    yield _versions(components)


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
    if awaited := sorted({name for subnet in subnets.subnets for name in subnet.waiting_for}):
        message = f"no more addresses are granted until these report: {listed(awaited)}"
        return Check("grants", "failed", message, f"Bring each one's agent back on the bus. {_RETIRE}")
    return Check("grants", "ok", f"{counted(len(subnets.subnets), 'Subnet')}; no report is awaited")


def _clusters(clusters: m.Clusters | Unread) -> Check:
    if isinstance(clusters, Unread):
        return Check("clusters", "skipped", "only the scheduler could tell")
    if clusters.awaited:
        message = f"the hub is recovering, and waits to hear what these hold: {listed(clusters.awaited)}"
        return Check("clusters", "failed", message, f"Bring each one's agent back on the bus. {_RETIRE}")
    if returned := [cluster.name for cluster in clusters.clusters if cluster.state == "retired"]:
        remedy = "Run `moorline audit`, and delete what is there twice. Then run `moorline readmit NAME`."
        return Check("clusters", "failed", f"retired, but answering again: {listed(returned)}", remedy)
    if silent := [cluster.name for cluster in clusters.clusters if cluster.state == "silent"]:
        remedy = f"Run `moorline doctor --kubeconfig FILE` on each, and see that its leaf reaches the hub. {_RETIRE}"
        return Check("clusters", "failed", f"silent: {listed(silent)}", remedy)
    if not clusters.clusters:
        return Check("clusters", "failed", "none has joined", "Start an agent, and see that it reaches this bus.")
    names = [cluster.name for cluster in clusters.clusters]
    return Check("clusters", "ok", f"{len(names)} ready: {listed(names)}")


def _pods(overview: m.HubOverview | Unread) -> Check:
    if isinstance(overview, Unread):
        return Check("pods", "skipped", "only the scheduler could tell")
    if copies := [f"{pod} in {' and '.join(clusters)}" for pod, clusters in overview.duplicates.items()]:
        remedy = "`moorline delete pod NAME` deletes every copy, and `kubectl delete pod` in a cluster deletes one."
        return Check("pods", "failed", f"running more than once: {listed(copies)}", remedy)
    return Check("pods", "ok", f"{overview.submitted} submitted; none runs twice")


def _components(facts: BusFacts) -> Iterator[tuple[str, m.About | Unread]]:
    """Yields each component's name, with what it said of its version and credentials."""
    yield "this command", facts.own
    for service, replicas in facts.hub.items():
        if isinstance(replicas, Unread):
            yield service, replicas
        else:
            yield from ((service, replica) for replica in replicas)
    for name, site in facts.sites.items():
        yield f"agent of {name}", site.agent
        for about in {driver.about for driver in site.drivers.values()}:
            yield f"node drivers of {name}", about


def _credentials(components: list[tuple[str, m.About]], now: float) -> Check:
    days_left = sorted(
        ((about.credentials_expire - now) / _DAY, name) for name, about in components if about.credentials_expire
    )
    if not days_left:
        return Check("credentials", "skipped", "the bus is open")
    remedy = "Run `moorline credentials --folder DIR` again, apply the Secrets, and restart those that use them."
    fewest_days = int(days_left[0][0])
    # A component with expired credentials goes on until it has to connect again.
    if expired := dict.fromkeys(name for days, name in days_left if days <= 0):
        return Check("credentials", "failed", f"expired: {listed(expired)}", remedy)
    if soon := dict.fromkeys(name for days, name in days_left if days < _WARNING_DAYS):
        message = f"expiring, the first in {counted(fewest_days, 'day')}: {listed(soon)}"
        return Check("credentials", "warning", message, remedy)
    return Check("credentials", "ok", f"good for {fewest_days} more days")


def _versions(components: list[tuple[str, m.About | Unread]]) -> Check:
    """Checks that all components run one version.

    Versions work together, so a mix is an upgrade to finish and not a failure.
    """
    by_version: dict[str, dict[str, None]] = {}
    for name, about in components:
        version = "unknown" if isinstance(about, Unread) else about.version
        by_version.setdefault(version, {})[name] = None
    if len(by_version) == 1:
        return Check("versions", "ok", f"{next(iter(by_version))} on all that answer")
    message = "; ".join(f"{version}: {listed(names)}" for version, names in sorted(by_version.items()))
    return Check("versions", "warning", message, "Finish the upgrade: the hub first, then each site, and this command.")
