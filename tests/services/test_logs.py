"""Following a pod through the services' logs."""

import json

from moorline_model import kinds, names
from tests.support import objects as o
from tests.support.waiting import eventually

NETWORK = [o.subnet("net", "10.1.0.0/24"), o.template("net", o.network(o.vlan(300, "10.1.0.0/24")), "default")]


def lines_of(fleet, pod=None):
    texts = (text for child in fleet.stack.services.values() for text in child.log.read_text().splitlines(True))
    lines = [json.loads(text) for text in texts if text.endswith("\n")]
    return [line for line in lines if pod in (None, line.get("pod"))]


def events_of(fleet, pod):
    """By service, each event at its first time."""
    found = {}
    for line in lines_of(fleet, pod):
        found.setdefault(line["service"], {})[line["event"]] = None
    return {service: list(events) for service, events in found.items()}


async def test_one_pod_can_be_followed_from_submission_to_release_in_all_four_services(fleet_of):
    async with fleet_of(o.host("n1"), o.host("n2")) as fleet:
        await fleet.apply(NETWORK)
        await fleet.apply(o.pod("p", "net"), o.pod("other", "net"))
        pod = (await fleet.running_pods(2))["p"]
        await fleet.delete("p")

        def all_told():
            events = events_of(fleet, "default/p")
            events["scheduler"] = [event for event in events["scheduler"] if event != "unschedulable"]  # for a grant
            assert events == {
                "scheduler": ["submitted", "cluster-chosen", "placed", "deleting", "removed"],
                "agent": ["bound", "deleted", "released"],
                "ipam": ["addresses-leased", "addresses-released"],
                "node-driver": ["prepared", "attached", "unprepared"],
            }
            return True

        await eventually(all_told)
        lines = {line["event"]: line for line in lines_of(fleet, "default/p")}
        addresses = list(pod.attachments[0].addresses)
        assert [lines[event]["node"] for event in ("placed", "bound", "attached", "released")] == [pod.node] * 4
        assert [lines[event]["addresses"] for event in ("bound", "addresses-released")] == [addresses] * 2


async def test_a_pod_that_fits_nowhere_is_logged_with_its_codes_whichever_way_it_came(fleet_of):
    async with fleet_of(o.host("n1")) as fleet:
        large = {"requests": {"cpu": "100"}, "namespace": "default"}
        await fleet.apply(o.pod("submitted", **large))
        await fleet.cluster("default").create(kinds.POD, o.pod("local", schedulerName=names.SCHEDULER, **large))

        def logged():
            lines = [line for line in lines_of(fleet) if line.get("codes") == ["insufficient-cpu"]]
            assert {(line["service"], line["pod"], line["event"]) for line in lines} == {
                ("scheduler", "default/submitted", "unschedulable"),
                ("agent", "default/local", "unschedulable"),
            }
            return True

        await eventually(logged)


async def test_at_level_warning_no_decision_is_logged(fleet_of):
    async with fleet_of(o.host("n1"), log_level="warning") as fleet:
        await fleet.apply(NETWORK, o.pod("p", "net"))
        await fleet.running_pods(1)
        assert {line["level"] for line in lines_of(fleet)} <= {"warning"}
