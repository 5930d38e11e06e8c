"""A stand-in for KubeVirt and its ipam-extensions, written after their source. It runs no VM.

It makes the objects that virt-controller makes, and does to a pod's links what virt-handler's bridge binding does.
"""

import contextlib
import hashlib
import json
import secrets

from moorline_model import kinds, names
from tests.support import objects as o
from tests.support.namespaces import Namespace, addresses_of, inside, interfaces, ip
from tests.support.waiting import until

KINDS = kinds.VM, kinds.VM_INSTANCE, kinds.VM_MIGRATION, kinds.IPAM_CLAIM


def interface_name(network):
    return "pod" + hashlib.sha256(network.encode()).hexdigest()[:11]


def make(kind, name, owner=None, labels=None, **fields):
    made = o.make(kind.api_version, kind.name, name, labels, namespace="default", **fields)
    return owned_by(made, owner) if owner else made


def owned_by(value, owner):
    identity = {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True} | identity
    return value | {"metadata": value["metadata"] | {"ownerReferences": [reference]}}


def ipam_claim(vm, network, config_name):
    name = vm["metadata"]["name"]
    spec = {"network": config_name, "interface": ""}
    return make(kinds.IPAM_CLAIM, f"{name}.{network}", vm, {"kubevirt.io/vm": name}, spec=spec)


def launcher(instance, networks, migration=None, persistent=(), **spec):
    """`networks` has each definition by the network's name in the VM. Those in `persistent` have an IPAMClaim."""
    name, uid = instance["metadata"]["name"], instance["metadata"]["uid"]
    items = [
        {"name": definition, "namespace": "default", "interface": interface_name(network)}
        | ({"ipam-claim-reference": f"{name}.{network}"} if network in persistent else {})
        for network, definition in networks.items()
    ]
    labels = {"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": uid, "vm.kubevirt.io/name": name}
    annotations = {"kubevirt.io/domain": name, names.MULTUS_NETWORKS: json.dumps(items)}
    if migration:
        labels["kubevirt.io/migrationJobUID"] = migration["metadata"]["uid"]
        annotations["kubevirt.io/migrationJobName"] = migration["metadata"]["name"]
        apart = {"labelSelector": {"matchLabels": {"kubevirt.io/created-by": uid}}}
        required = [apart | {"topologyKey": "kubernetes.io/hostname"}]
        spec = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}} | spec
    pod_name = f"virt-launcher-{name}-{secrets.token_hex(3)}"
    pod = o.pod(pod_name, labels=labels, annotations=annotations, namespace="default", restartPolicy="Never", **spec)
    return owned_by(pod, instance)


def install_crds(plane):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    for kind in KINDS:
        group, _, name = kind.api_version.partition("/")
        version = {"name": name, "served": True, "storage": True, "subresources": {"status": {}}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind.name, "plural": kind.plural}}
        spec["versions"] = [version | {"schema": {"openAPIV3Schema": anything}}]
        plane.apply(o.make("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.plural}.{group}", spec=spec))
    for kind in KINDS:
        until(lambda kind=kind: plane.serves(f"/apis/{kind.api_version}/{kind.plural}"))


def create(plane, value):
    return json.loads(plane.kubectl("create", "-o", "json", "-f", "-", text=json.dumps(value)))


def set_status(plane, value, **status):
    patch = "--type=merge", "--subresource=status", "-p", json.dumps({"status": status})
    plane.kubectl("patch", value["kind"], value["metadata"]["name"], *patch)


def bind_to_bridge(pid, interface):
    """Renames the pod's link and bridges it, and leaves a dummy with its name, MAC and addresses. Returns those two."""
    link, stem = interfaces(pid)[interface], interface.removeprefix("pod")
    mac, addresses = link["address"], addresses_of(link)
    inside(pid, "busybox", "sysctl", "-w", "net.ipv4.conf.all.arp_ignore=1", "net.ipv6.conf.default.disable_ipv6=1")
    inside(pid, "busybox", "sysctl", "-w", f"net.ipv6.conf.{interface}.disable_ipv6=1")
    commands = [
        f"link add k6t-{stem} address 02:ff:{secrets.token_bytes(4).hex(':')} up type bridge",
        f"address flush dev {interface}",
        f"link set {interface} down",
        f"link set {interface} name {stem}-nic address 02:fe:{secrets.token_bytes(4).hex(':')} master k6t-{stem} up",
        f"link set {stem}-nic type bridge_slave learning off",
        f"link add {interface} address {mac} type bridge",  # in a dummy's place, which not every kernel has
    ]
    for command in commands:
        inside(pid, "ip", *command.split())
    inside(pid, "busybox", "sysctl", "-w", f"net.ipv6.conf.{interface}.disable_ipv6=0")
    for address in addresses:
        inside(pid, "ip", "address", "add", address, "dev", interface)
    return mac, addresses


@contextlib.contextmanager
def guest(pid, interface, mac, addresses):
    """A network namespace in the guest's place, with a veth in the tap's. It announces itself, as QEMU does."""
    with Namespace() as running:
        ip(f"link add tap0 netns {pid} type veth peer name eth0 address {mac} netns {running.pid}")
        inside(pid, "ip", "link", "set", "tap0", "master", f"k6t-{interface.removeprefix('pod')}", "up")
        inside(running.pid, "busybox", "sysctl", "-w", "net.ipv4.conf.eth0.arp_notify=1")
        for address in addresses:
            inside(running.pid, "ip", "address", "add", address, "dev", "eth0", *["nodad"] * (":" in address))
        inside(running.pid, "ip", "link", "set", "eth0", "up")
        try:
            yield running
        finally:
            inside(running.pid, "ip", "link", "delete", "eth0")
