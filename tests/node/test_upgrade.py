"""A real node that runs the released driver and agent, with pods on it, is upgraded."""

import signal
import subprocess
import sys

import pytest

from tests.node.site import RUNNABLE, pod
from tests.services.test_real_clusters import leases
from tests.support import objects as o
from tests.support.namespaces import neighbour, pinging
from tests.support.programs import ROOT
from tests.support.site import is_ready, pods, restart_agent
from tests.support.waiting import eventually

RELEASED = "0c92594"


@pytest.fixture
def released(tmp_path):
    """The command line of the released commit, on this environment's libraries."""
    archive = subprocess.run(["git", "archive", RELEASED, "cli", "libs", "services"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that has commit {RELEASED}")
    (folder := tmp_path / "released").mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    roots = [folder / "cli", *folder.glob("libs/*"), *folder.glob("services/*")]
    return ["env", f"PYTHONPATH={':'.join(map(str, roots))}", sys.executable, "-P", "-m", "moorline_cli"]


async def member_keeps_what_the_released_agent_gave_it(site, released):
    """The agent is upgraded first, so the member's next pod is made by the released driver too."""
    agent, plane = site.fleet.child("agent-site"), site.plane
    current = agent.command
    without_webhooks = [word for word in current[current.index("agent") :] if "webhook" not in word and word != ":0"]
    agent.command = [*released, *without_webhooks]
    plane.kubectl("delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "--all")
    agent.process.terminate()
    agent.process.wait()
    agent.start()
    peer = o.workload("StatefulSet", "peer", "v4", serviceName="peer")
    peer["spec"]["template"]["spec"] |= RUNNABLE
    plane.apply(peer)
    await eventually(lambda: "peer-0" in pods(plane) and is_ready(pods(plane)["peer-0"]), 90)
    before, addresses = leases(plane)["peer-0"], site.leased("peer-0")
    assert "since" not in before and "owner" not in before["attachments"][0]

    agent.command = current
    restart_agent(site.fleet, plane)
    await eventually(lambda: "owner" in leases(plane)["peer-0"]["attachments"][0])
    plane.kubectl("delete", "pod", "peer-0", "--wait=false")
    await eventually(lambda: leases(plane).get("peer-0", before)["podUid"] != before["podUid"])
    await site.runs("peer-0")
    assert site.leased("peer-0") == addresses and site.has_its_addresses("peer-0")
    plane.kubectl("delete", "statefulset", "peer", "--cascade=foreground")


async def test_no_packet_is_lost_and_the_pod_is_listed_until_it_is_replaced(released, bare_site):
    site, node = bare_site, bare_site.node
    primary = {path.name: path.read_bytes() for path in node.configs.iterdir()}
    site.start_driver(program=released)
    await member_keeps_what_the_released_agent_gave_it(site, released)
    site.plane.apply(pod("old", "v4"), pod("restarted", "v4"))
    await site.runs("old", "restarted")
    assert (node.configs / "0-moorline.conflist").exists() and (node.binaries / "moorline-cni").exists()
    sandbox = node.sandbox("old")

    with neighbour("10.1.0.200/24"), pinging(sandbox[1], "10.1.0.200"):
        node.stop("driver", signal.SIGTERM)
        site.start_driver()
        assert {path.name: path.read_bytes() for path in node.configs.iterdir()} == primary
        assert not (node.binaries / "moorline-cni").exists()
        site.plane.apply(pod("new", "v4"))
        await site.runs("new")
        said = await site.doctor_finds({"runtime": "ok", "pod-hooks": "warning"})
        assert said["pod-hooks"].endswith("2 pods: default/old on site/n1, default/restarted on site/n1")

        # Without the hook, a pod's next sandbox gets its interface all the same while the driver is up.
        await site.runs_in_a_new_sandbox("restarted")
        assert site.has_its_addresses("restarted")
    assert node.sandbox("old") == sandbox and site.has_its_addresses("old")

    site.plane.kubectl("delete", "pods", "old", "restarted")
    await site.doctor_finds({"pod-hooks": "ok"})
    site.plane.kubectl("delete", "pod", "new")
    await site.is_empty()
