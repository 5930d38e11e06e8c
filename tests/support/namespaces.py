"""Network namespaces of the tests' own, and the pieces of a node that live in one."""

import contextlib
import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import tempfile

from tests.support.programs import UNSTABLE, give_up, require

_CLONE_NEWNET = 0x40000000
CNI_PLUGINS = UNSTABLE / "usr/lib/cni"


def run(*command, **settings):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60, **settings)
    assert result.returncode == 0, result
    return result.stdout


def ip(words):
    return run("ip", *words.split())


@contextlib.contextmanager
def private_network():
    """Moves this thread, and all that it starts, into an empty network namespace with a NIC eth0."""
    if sys.platform != "linux" or os.geteuid():
        give_up("needs root on Linux, for network namespaces")
    require("ip", "unshare", "nsenter", "cc", "busybox", CNI_PLUGINS / "macvlan")
    libc, home = ctypes.CDLL(None, use_errno=True), os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        ip("link add eth0 type veth peer name wire")
        for link in ("lo", "eth0", "wire"):
            ip(f"link set {link} up")
        yield
    finally:
        assert libc.setns(home, _CLONE_NEWNET) == 0
        os.close(home)


class Namespace:
    """Another network namespace, held by a sleeping process."""

    def __enter__(self):
        self._process = subprocess.Popen(
            ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._process.stdin.write(b"\n")
        self._process.stdout.readline()
        self.pid, self.path = self._process.pid, f"/proc/{self._process.pid}/ns/net"
        return self

    def __exit__(self, *_):
        self._process.communicate()


def inside(pid, *command):
    return run("nsenter", "--target", pid, "--net", *command)


def interfaces(pid):
    listed = json.loads(inside(pid, "ip", "-json", "-details", "address"))
    return {each["ifname"]: each for each in listed if each["link_type"] == "ether"}


def addresses_of(interface):
    return [f"{each['local']}/{each['prefixlen']}" for each in interface["addr_info"] if each["scope"] == "global"]


def pings(pid, address, count=1, seconds=5):
    command = [
        "nsenter",
        "--target",
        str(pid),
        "--net",
        "busybox",
        "ping",
        "-c",
        str(count),
        "-W",
        str(seconds),
        address,
    ]
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


def cni_folders(folder):
    """A plugin folder and a config folder, with a bridge as the primary network."""
    binaries, configs = folder / "bin", folder / "net.d"
    for each in (binaries, configs):
        each.mkdir(parents=True)
    for plugin in CNI_PLUGINS.iterdir():
        (binaries / plugin.name).symlink_to(plugin)
    ipam = {"type": "host-local", "subnet": "198.18.0.0/24", "dataDir": str(folder / "host-local")}
    primary = {
        "cniVersion": "1.0.0",
        "name": "primary",
        "plugins": [{"type": "bridge", "bridge": "primary0", "ipam": ipam}],
    }
    (configs / "10-primary.conflist").write_text(json.dumps(primary))
    return binaries, configs


@contextlib.contextmanager
def neighbour(*addresses, wire="wire"):
    """Another host on the far side of a NIC, with these addresses. Its `mac` is that of its link, `lan`."""
    with Namespace() as host:
        ip(f"link add link {wire} name lan netns {host.pid} type macvlan mode bridge")
        # As behind a switch, its cache outlasts a moment without carrier at the far end.
        for setting in ("ipv4/conf/lan/arp_evict_nocarrier", "ipv6/conf/lan/ndisc_evict_nocarrier"):
            inside(host.pid, "sh", "-c", f"echo 0 >/proc/sys/net/{setting}")
        inside(host.pid, "ip", "link", "set", "lan", "up")
        for address in addresses:
            inside(host.pid, "ip", "address", "add", address, "dev", "lan", *["nodad"] * (":" in address))
        host.mac = interfaces(host.pid)["lan"]["address"]
        try:
            yield host
        finally:
            inside(host.pid, "ip", "link", "delete", "lan")  # a namespace's links would go only some time after it


@contextlib.contextmanager
def pinging(pid, address, seconds=120):
    """Pings for the length of the block, and checks that every request but the last was answered."""
    command = ["nsenter", "--target", pid, "--net", "busybox", "ping", "-i", 0.05, "-c", seconds * 20, address]
    with tempfile.TemporaryFile("w+") as printed:  # a pipe would fill up, and stop the pings
        with subprocess.Popen(list(map(str, command)), stdout=printed) as ping:
            try:
                yield
            finally:
                ping.send_signal(signal.SIGINT)
        printed.seek(0)
        output = printed.read()
    answered = [int(number) for number in re.findall(r"seq=(\d+)", output)]
    sent = int(re.search(r"(\d+) packets transmitted", output)[1])
    print(f"{len(answered)} of {sent} pings were answered")
    assert len(answered) > 5 and answered == list(range(len(answered))) and sent - len(answered) <= 1, output[-300:]


def cached_mac(host, address):
    """The MAC that a neighbour has cached for an address, or None."""
    entries = json.loads(inside(host.pid, "ip", "-json", "neighbour", "show", address))
    return entries[0].get("lladdr") if entries else None
