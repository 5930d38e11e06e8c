"""Jobs for `plan` at any size, and a check that their result gives nothing twice. The benchmarks use them too."""

from collections import Counter

from tests.support import objects as o

ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
_SMALL = {"cpu": "10m"}


def apart(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread(app):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": app}}}]}


def tolerant(app):
    return {"tolerations": [{"key": app, "operator": "Exists"}]}


def rack_cidr(number, prefix=24):
    return f"10.{number // 256}.{number % 256}.0/{prefix}"


def rack_subnet(number, prefix=24):
    return o.subnet(f"rack-{number}", rack_cidr(number, prefix), nodeSelector={"rack": f"r{number}"})


def _racks(count, prefix=24):
    return [[o.host(f"n{n}", labels={"rack": f"r{n}"}), rack_subnet(n, prefix)] for n in range(count)]


def _apps(count, rule, replicas=3):
    nodes = [o.node(f"n{n}", 64, labels={ZONE: f"z{n % 3}"}) for n in range(count // 5)]
    apps = (f"app-{n // replicas}" for n in range(count))
    return nodes + [o.pod(f"p{n}", labels={"app": app}, requests=_SMALL, **rule(app)) for n, app in enumerate(apps)]


def _on_net(cidr, count):
    return [o.template("net", o.network(o.macvlan(cidr))), o.pods(count, "net", requests=_SMALL)]


def _template_for_each_rack(count):
    configs = (o.macvlan(rack_cidr(n), gateway=rack_cidr(n).replace("0/24", "1")) for n in range(count))
    templates = [o.template(f"net-{n}", o.network(config)) for n, config in enumerate(configs)]
    pods = [o.pod(f"p{n}", f"net-{n}", nodeSelector={"rack": f"r{n}"}) for n in range(count)]
    return [_racks(count), templates, pods]


def _clusters(count):
    hosts = [o.host(f"c{n}-{node}", f"c{n}") for n in range(count) for node in range(2)]
    return [hosts, o.subnet("net", "10.0.0.0/16"), _on_net("10.0.0.0/16", 5 * count)]


JOBS = {
    "a Subnet for each rack": lambda count: [_racks(count), _on_net("10.0.0.0/8", count)],
    "racks that fill up": lambda count: [_racks(count, 30), _on_net("10.0.0.0/8", 2 * count)],
    "a template for each rack": _template_for_each_rack,
    "anti-affinity for each app": lambda count: _apps(count, apart),
    "topology spread": lambda count: _apps(count, spread),
    "topology spread of one app": lambda count: _apps(count, spread, replicas=count),
    "a toleration for each app": lambda count: _apps(count, tolerant),
    "many clusters": _clusters,
}
"""Each takes the number of its racks, pods or clusters. All of its pods fit."""


def problems(objects, placed):
    """Yields what is wrong with the pods of `plan -o json`."""
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in o.flat(objects)}
    given, zones = Counter(), {}
    for report in placed:
        if report["state"] != "placed":
            yield f"pod {report['name']} has no place: {report['reason']}"
            continue
        pod, labels = by_name["Pod", report["name"]], by_name["Node", report["node"]]["metadata"]["labels"]
        for address in (address for attachment in report["attachments"] for address in attachment["addresses"]):
            given[address] += 1
            _, high, low, _ = address.split(".")
            if "rack" in labels and labels["rack"] != f"r{int(high) * 256 + int(low)}":
                yield f"{address} is not of the rack of node {report['node']}"
        if "affinity" in pod["spec"]:
            given[pod["metadata"]["labels"]["app"], report["node"]] += 1
        if "topologySpreadConstraints" in pod["spec"]:
            zones.setdefault(pod["metadata"]["labels"]["app"], Counter(z0=0, z1=0, z2=0))[labels[ZONE]] += 1
    yield from (f"{thing} was given {count} times" for thing, count in given.items() if count > 1)
    yield from (f"{app} is spread {each}" for app, each in zones.items() if max(each.values()) > min(each.values()) + 1)
    if len(placed) != sum(kind == "Pod" for kind, _ in by_name):
        yield f"only {len(placed)} pods are reported"
