"""A stand-in for the whereabouts IPAM plugin, and with the argument `reconcile` for its reconciler.

It follows whereabouts v0.9: pkg/allocate/allocate.go, pkg/storage/kubernetes/ipam.go and pkg/reconciler/iploop.go.
A file lock stands in for the Lease by which its calls take turns.
"""

import fcntl
import functools
import ipaddress
import json
import os
import re
import sys

from cni_program import Failure, api, cni_args, serve

ROOT = "/apis/whereabouts.cni.cncf.io/v1alpha1/namespaces/kube-system"
POOLS, RESERVATIONS = f"{ROOT}/ippools", f"{ROOT}/overlappingrangeipreservations"
RETRIES = 100
SANDBOX_ID = re.compile("[0-9a-f]{64}")


def named(ipam, value):
    text = str(value) + "0" * str(value).endswith(":")
    name = text.replace(":", "-").replace("/", "-")
    return f"{ipam['network_name']}-{name}" if ipam.get("network_name") else name


@functools.cache
def read_pool(name):
    """whereabouts reads it for every attempt, which for a full pool would take minutes in all."""
    return api("GET", f"{POOLS}/{name}")


def create(path, kind, name, spec):
    read_pool.cache_clear()
    body = {"apiVersion": "whereabouts.cni.cncf.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    return api("POST", path, body)[0] == 201


def update(pool, allocations):
    read_pool.cache_clear()
    operations = [
        {"op": "test", "path": "/metadata/resourceVersion", "value": pool["metadata"]["resourceVersion"]},
        {"op": "replace", "path": "/spec/allocations", "value": allocations},
    ]
    return api("PATCH", f"{POOLS}/{pool['metadata']['name']}", operations, "application/json-patch+json")[0] == 200


def attempts(ipam, network):
    """Yields the pool again and again, read afresh after each write."""
    for _ in range(RETRIES):
        status, pool = read_pool(named(ipam, network))
        if status == 404:
            create(POOLS, "IPPool", named(ipam, network), {"range": str(network), "allocations": {}})
        else:
            yield pool
    raise Failure("error at storage engine: too many retries")


def ranges_of(ipam):
    for entry in [ipam] * ("range" in ipam) + ipam.get("ipRanges", []):
        yield entry, ipaddress.ip_network(entry["range"], strict=False)


def lowest_free(entry, network, taken):
    first, last = (
        ipaddress.ip_address(entry.get(key, network[end])) for key, end in (("range_start", 1), ("range_end", -2))
    )
    excluded = [ipaddress.ip_network(block, strict=False) for block in entry.get("exclude", ())]
    for offset in range(int(first) - int(network[0]), int(last) - int(network[0]) + 1):
        if str(offset) not in taken and not any(network[offset] in block for block in excluded):
            return str(offset)
    raise Failure(f"Could not allocate IP in range: ip: {first} / - {last} / range: {network}")


def allocate(ipam, entry, network):
    arguments = cni_args()
    own = {
        "podref": f"{arguments['K8S_POD_NAMESPACE']}/{arguments['K8S_POD_NAME']}",
        "ifname": os.environ["CNI_IFNAME"],
    }
    in_other_pools = set()
    for pool in attempts(ipam, network):
        allocations = pool["spec"]["allocations"]
        offset = next((offset for offset, each in allocations.items() if own.items() <= each.items()), None)
        offset = offset or lowest_free(entry, network, allocations.keys() | in_other_pools)
        address = network[int(offset)]
        status, reservation = api("GET", f"{RESERVATIONS}/{named(ipam, address)}")
        if status == 200 and reservation["spec"]["podref"] != own["podref"]:
            in_other_pools.add(offset)
        elif update(pool, allocations | {offset: own | {"id": os.environ["CNI_CONTAINERID"]}}):
            if status != 200 and not create(RESERVATIONS, "OverlappingRangeIPReservation", named(ipam, address), own):
                raise Failure("error at storage engine: the reservation already exists")
            return f"{address}/{network.prefixlen}"
    raise AssertionError


def add(config):
    ipam = config["ipam"]
    gateway = {"gateway": ipam["gateway"]} if "gateway" in ipam else {}
    ips = [{"address": allocate(ipam, entry, network)} | gateway for entry, network in ranges_of(ipam)]
    ips += ipam.get("addresses", []) + [{"address": each} for each in cni_args().get("IP", "").split(",") if each]
    if config["cniVersion"] < "1":
        ips = [each | {"version": "6" if ":" in each["address"] else "4"} for each in ips]
    return {"cniVersion": config["cniVersion"], "ips": ips, "routes": ipam.get("routes", [])}


def delete(config):
    ipam = config["ipam"]
    own = {"id": os.environ["CNI_CONTAINERID"], "ifname": os.environ["CNI_IFNAME"]}
    for _, network in ranges_of(ipam):
        for pool in attempts(ipam, network):
            allocations = pool["spec"]["allocations"]
            offset = next((offset for offset, each in allocations.items() if own.items() <= each.items()), None)
            if offset is None:
                return
            if update(pool, {other: each for other, each in allocations.items() if other != offset}):
                api("DELETE", f"{RESERVATIONS}/{named(ipam, network[int(offset)])}")
                break


def being_added(pools, pods):
    """Yields the podref and address of each entry that an ADD has written for a pod that is still Pending."""
    pending = {podref for podref, pod in pods.items() if pod["status"]["phase"] == "Pending"}
    for spec in (pool["spec"] for pool in pools):
        for offset, entry in spec["allocations"].items():
            if entry["podref"] in pending and SANDBOX_ID.fullmatch(entry["id"]):
                yield entry["podref"], str(ipaddress.ip_network(spec["range"])[int(offset)])


def reconcile():
    """Removes every entry that names a pod whose network-status does not show the address.

    whereabouts gives a Pending pod 750 ms to show it. Here an ADD that has begun always ends in that time. Otherwise
    whereabouts would give one address to two of its own pods whenever the machine is slow.
    """
    pools = api("GET", POOLS)[1]["items"]
    pods = {"{namespace}/{name}".format_map(pod["metadata"]): pod for pod in api("GET", "/api/v1/pods")[1]["items"]}
    served = {each["podref"] for pool in pools for each in pool["spec"]["allocations"].values()}
    shown = set(being_added(pools, pods))
    for podref in served & pods.keys():
        annotations = pods[podref]["metadata"].get("annotations", {})
        entries = json.loads(annotations.get("k8s.v1.cni.cncf.io/network-status", "[]"))
        shown |= {(podref, ip) for entry in entries if not entry.get("default") for ip in entry.get("ips", ())}
    for pool in pools:
        network, entries = ipaddress.ip_network(pool["spec"]["range"]), pool["spec"]["allocations"].items()
        update(
            pool,
            {at: one for at, one in entries if not one["podref"] or (one["podref"], str(network[int(at)])) in shown},
        )
    for reservation in api("GET", RESERVATIONS)[1]["items"]:
        name = reservation["metadata"]["name"]
        if (reservation["spec"]["podref"], name.replace("-", ":")) not in shown:
            api("DELETE", f"{RESERVATIONS}/{name}")


with open(f"{sys.argv[1]}.whereabouts", "w") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    reconcile() if sys.argv[2:] == ["reconcile"] else serve(add, delete)
