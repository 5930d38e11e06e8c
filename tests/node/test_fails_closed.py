"""On a real kubelet, no container runs without its pod's interfaces, whatever happens to the driver."""

import os
import re
import signal

from moorline_model import names
from tests.node.site import NET6, pod
from tests.services.test_leases import phase
from tests.services.test_real_clusters import NET
from tests.support import objects as o
from tests.support.kubelet import IMAGE
from tests.support.namespaces import CNI_PLUGINS
from tests.support.waiting import eventually, until

_STALLING_PLUGIN = """#!/bin/sh
pod=$(echo "$CNI_ARGS" | sed 's/.*K8S_POD_NAME=\\([^;]*\\).*/\\1/')
stall() {{
  [ "$CNI_COMMAND" = ADD ] && [ "$pod" = "$1" ] && [ -e {folder}/stall ] || return 0
  touch {folder}/stalled-$pod
  for _ in $(seq 1200); do [ -e {folder}/stall ] || exit 1; sleep 0.1; done
  exit 1
}}
stall before-{name}-$CNI_IFNAME
{real} || exit
stall after-{name}-$CNI_IFNAME
"""
STEPS = ("before-macvlan-net1", "after-macvlan-net1", "before-macvlan-net2", "after-macvlan-net2")


def witness(site, name, template="two", **spec):
    """A pod whose init container and container each write down how many of Moorline's interfaces they start with."""
    note = f"/busybox ip -o -4 address | /busybox grep -c ' net' >>/notes/{name}"
    common = {"image": IMAGE, "volumeMounts": [{"name": "notes", "mountPath": "/notes"}]}
    return pod(
        name,
        template,
        initContainers=[{"name": "init", "command": ["/busybox", "sh", "-c", f"{note}; true"], **common}],
        containers=[{"name": "main", "command": ["/busybox", "sh", "-c", f"{note}; /busybox sleep 3600"], **common}],
        volumes=[{"name": "notes", "hostPath": {"path": str(site.node.folder / "notes"), "type": "DirectoryOrCreate"}}],
        **spec,
    )


def notes(site):
    return {path.name: path.read_text().split() for path in site.node.folder.glob("notes/*")}


def stall(site, plugin):
    """Has the plugin hang for a pod that is named after one of its steps."""
    script = site.node.binaries / plugin
    script.unlink()
    script.write_text(_STALLING_PLUGIN.format(folder=site.node.folder, name=plugin, real=CNI_PLUGINS / plugin))
    script.chmod(0o755)
    (site.node.folder / "stall").touch()


async def test_with_the_driver_killed_at_each_step_only_ordinary_pods_start(site):
    plane, node = site.plane, site.node
    plane.apply(o.template("two", o.network(o.macvlan(NET), o.macvlan(NET))), witness(site, "re-created"))
    await site.runs("re-created")
    stall(site, "macvlan")
    stall(site, "bridge")  # the primary CNI, which runs after the claim is prepared and before the driver is called
    stalled = (*STEPS, "before-bridge-eth0")
    plane.apply(*(witness(site, name) for name in stalled))
    await eventually(lambda: all((node.folder / f"stalled-{name}").exists() for name in stalled))

    # An interface that has been made waits for IPv6's duplicate address detection, which this drags out.
    slow = {"type": "tuning", "sysctl": {"net.ipv6.neigh.IFNAME.retrans_time_ms": "8000"}, "mac": "02:00:00:00:00:07"}
    plane.apply(o.template("slow", o.network({"plugins": [o.macvlan(NET, NET6), slow]}, o.macvlan(NET))))
    plane.apply(witness(site, "unconfirmed", "slow"))
    await eventually(lambda: re.search("attached.*default/unconfirmed", node.log("driver")))
    node.stop("driver")
    (node.folder / "stall").unlink()
    os.kill(node.sandbox("re-created")[1], signal.SIGKILL)
    plane.apply(witness(site, "unprepared"), pod("ordinary"))
    await site.runs("ordinary")
    for name in (*stalled, "re-created"):
        await site.told(name, "the pod's interfaces need the node driver, which is not running")
    assert notes(site).keys() <= {"re-created", "unconfirmed"} and notes(site)["re-created"] == ["2", "2"]

    site.start_driver()
    everyone = (*stalled, "re-created", "unconfirmed", "unprepared")
    await eventually(lambda: len(notes(site)["re-created"]) == 4, 120)
    await site.runs(*everyone)
    await eventually(lambda: notes(site) == dict.fromkeys(everyone, ["2"] * 2) | {"re-created": ["2"] * 4})
    assert all(map(site.has_its_addresses, everyone))
    plane.kubectl("delete", "pods", "--all")
    await site.is_empty()


async def test_a_slow_driver_delays_only_its_own_pods_and_later_containers_do_not_need_it(site):
    plane, node = site.plane, site.node
    plane.apply(o.template("two", o.network(o.macvlan(NET), o.macvlan(NET))))
    # A network function may rename its interface, and its container is restarted all the same.
    script = "/busybox ip link set net1 down; /busybox ip link set net1 name n3; /busybox sleep 1"
    renaming = {"name": "main", "image": IMAGE, "command": ["/busybox", "sh", "-c", script]}
    renaming["securityContext"] = {"capabilities": {"add": ["NET_ADMIN"]}}
    plane.apply(pod("renaming", "v4", containers=[renaming]))
    await eventually(lambda: node.sandbox("renaming") and "n3" in site.links("renaming"))

    let_go = held_before_its_sandbox(site, "job")
    with node.frozen("driver"):
        let_go()
        await eventually(lambda: "closing plugin 50-moorline" in node.log("containerd"))
        plane.apply(pod("ordinary"))
        await site.runs("ordinary")
        await eventually(lambda: plane.get("pod", "renaming")["status"]["containerStatuses"][0]["restartCount"])
        assert phase(plane, "job") == "Pending" and notes(site) == {}
    await eventually(lambda: notes(site) == {"job": ["2", "2"]})
    assert site.has_its_addresses("job") and "node driver" not in site.events("renaming")

    # A pod with no second try outlasts a restart of the driver, which has never heard of its sandbox.
    let_go = held_before_its_sandbox(site, "next-job")
    node.stop("driver")
    let_go()
    await site.told("next-job", "Created container: init")
    site.start_driver()
    await eventually(lambda: notes(site).get("next-job") == ["2", "2"])
    assert site.has_its_addresses("next-job")


def held_before_its_sandbox(site, name):
    """Makes a pod that is never restarted, and holds it in the primary CNI. Returns the function that lets it go."""
    folder, primary = site.node.folder, site.node.binaries / "bridge"
    gate = f"touch {folder}/{name}; for _ in $(seq 1200); do [ -e {folder}/{name} ] || break; sleep 0.1; done"
    primary.unlink()
    primary.write_text(f"#!/bin/sh\ncase $CNI_ARGS in *NAME={name}*) {gate};; esac\nexec {CNI_PLUGINS / 'bridge'}\n")
    primary.chmod(0o755)
    site.plane.apply(witness(site, name, restartPolicy="Never"))
    until((folder / name).exists)
    return (folder / name).unlink


async def test_a_pod_whose_interfaces_fail_leaves_no_sandbox_behind_in_the_runtime(site):
    unsettable = {"plugins": [o.macvlan(), {"type": "tuning", "sysctl": {"net.ipv4.absent": "1"}}]}
    marked = pod("marked", annotations={names.INTERFACES: "net1"})
    site.plane.apply(o.template("broken", o.network(unsettable)), pod("failing", "broken"), marked)
    await site.told("failing", "tuning ADD of net1")
    await site.runs("marked")
    site.plane.kubectl("delete", "pods", "--all")
    await eventually(lambda: site.node.task_count() == 0)
