"""Judges the promises from what was seen in the clusters and on the nodes. It shares no code with Moorline."""

import ipaddress
import itertools
import math
import time
from collections import defaultdict

_POD_OF = "moorline.dev/pod-of"


def _owners(pod, kind):
    return {owner["uid"] for owner in pod["metadata"].get("ownerReferences", ()) if owner["kind"] == kind}


def things(cluster, lease):
    yield from (f"{device} in {cluster}" for device in lease.get("devices", ()))
    yield from lease.get("fleetWide", ())
    if lease["pod"].startswith("single"):
        yield f"the place of the StatefulSet member {lease['pod']}"
    for each in lease["attachments"]:
        if each.get("vlan"):
            yield f"VLAN {each['vlan']} on {each['parent']} of {cluster}/{lease['node']}"
        yield from (str(ipaddress.ip_interface(given["address"]).ip) for given in each.get("addresses", ()))


def identity(lease):
    """The addresses and MACs that a StatefulSet's member is to keep."""
    addresses = (
        given["address"].partition("/")[0] for each in lease["attachments"] for given in each.get("addresses", ())
    )
    return {*addresses, *(each.get("mac") for each in lease["attachments"])}


def lease_in(claim):
    """With the claim's GPUs and MACs, and how many things it asks for. A shared claim is its own holder."""
    status = claim.get("status", {})
    if not (allocation := status.get("allocation")):
        return None
    asked = claim.get("spec", {}).get("devices", {})
    results = allocation.get("devices", {}).get("results", ())
    gpus = [f"{each['pool']}/{each['device']}" for each in results if each["request"] == "gpu"]
    configs = [each["opaque"]["parameters"]["config"] for each in asked.get("config", ())]
    macs = [config["mac"] for config in configs if "mac" in config]
    wanted = len(macs) + sum(each["name"] == "gpu" for each in asked.get("requests") or ())
    for config in configs:
        wanted += ("vlanId" in config) + sum(len(config["ipam"].get(key, ())) for key in ("ipRanges", "addresses"))
    for lease in (each["data"] for each in status.get("devices", ()) if "data" in each):
        return lease | {"devices": gpus, "fleetWide": macs, "wanted": wanted}
    name = claim["metadata"]["name"]
    holder = {"pod": f"its users in {gpus}", "podUid": claim["metadata"]["uid"], "node": None, "attachments": ()}
    return holder | {"devices": gpus, "fleetWide": [f"ResourceClaim {name}"]}


class Checker:
    def __init__(self):
        self.runs = defaultdict(dict)
        """By pod name: from the UID of each pod that was bound under it to its cluster and workload."""
        self._kept = {}
        """By the name of a StatefulSet's member: what it keeps, and from when until when."""
        self.pods = {}
        """By cluster, those that were there at the last look."""
        self._applied = set()
        """The names of the pods whose workload came through the hub."""
        self._jobs = defaultdict(set)
        """By name, the UIDs of the Jobs that have run pods."""
        self._images = {}
        """By Deployment, the image of the last rollout that was seen to end."""
        self._found = set()
        self._spans = defaultdict(dict)
        self._open = defaultdict(dict)

    def held(self, source, cluster, leases, began, ended, at_one_instant):
        """One look at a source, taken between two times. A holding counts only for as long as it is certain."""
        now = {(thing, lease["pod"], lease["podUid"]) for lease in leases for thing in things(cluster, lease)}
        earlier, self._open[source] = self._open[source], {}
        for key in now:
            span = self._open[source][key] = earlier.get(key) or [ended, began]
            span[1] = began
            self._spans[key[0]][id(span)] = key, span
        for thing, holders in itertools.groupby(sorted(now) if at_one_instant else (), lambda key: key[0]):
            if len(pods := [key[1] for key in holders]) > 1:
                self._found.add(("duplicate", f"{thing}: {' and '.join(pods)}"))

    def bound(self, cluster, pod, lease):
        """`lease` is that of the pod's claim, at a moment when the pod was bound and had not ended."""
        metadata = pod["metadata"]
        if metadata["uid"] not in self.runs[metadata["name"]] and _POD_OF in metadata.get("annotations", ()):
            self._started(cluster, pod)
        self.runs[metadata["name"]][metadata["uid"]] = (
            cluster,
            metadata.get("annotations", {}).get("moorline.dev/workload"),
        )
        own = lease and (lease["podUid"], lease["node"]) == (metadata["uid"], pod["spec"]["nodeName"])
        if not own or len(set(things(cluster, lease | {"pod": ""}))) != lease["wanted"]:
            self._found.add(("partial", f"{metadata['name']} is bound in {cluster} with {lease}"))
        elif _owners(pod, "StatefulSet") and metadata["name"] not in self._applied:
            kept, *_ = self._kept.setdefault(metadata["name"], [identity(lease), time.monotonic(), math.inf])
            if kept != identity(lease) or None in kept:
                self._found.add(("moved", f"{metadata['name']} had {kept}, and has {identity(lease)}"))

    def _started(self, cluster, pod):
        name, image = pod["metadata"]["name"], pod["spec"]["containers"][0]["image"]
        app = pod["metadata"]["labels"]["app"]
        self._applied.add(name)
        self._jobs[app] |= _owners(pod, "Job")
        if len(self._jobs[app]) > 1:
            self._found.add(("rerun", f"Job {app} was created {len(self._jobs[app])} times"))
        if image < self._images.get(app, ""):
            self._found.add(("reverted", f"{name} runs {image} in {cluster}, after the rollout of {self._images[app]}"))

    def rolled_out(self, app, image):
        self._images[app] = image

    def stayed(self, member):
        """Judges a StatefulSet's member that nobody has asked to move."""
        if len(self.runs.get(member, ())) > 1:
            self._found.add(("twice", f"{member} ran as {self.runs[member]}"))

    def disowned(self, member):
        """Call it before the member's StatefulSet is deleted."""
        if member in self._kept:
            self._kept[member][2] = time.monotonic()

    def preempted(self, preemptor, rival, survivors):
        """Judges a round in which `preemptor` has been bound, and one victim of two was enough."""
        if rival in self.runs:
            self._found.add(("overtaken", f"{rival} got what was freed for {preemptor}"))
        if len(survivors) != 1:
            self._found.add(("victims", f"{preemptor} left {survivors} of two pods"))

    def findings(self, owed, left):
        """`owed` had to run, and `left` should be gone."""
        found = set(self._found)
        for thing, spans in self._spans.items():
            for (one, first), (other, second) in itertools.combinations(spans.values(), 2):
                if one[2] != other[2] and max(first[0], second[0]) < min(first[1], second[1]):
                    found.add(("duplicate", f"{thing}: {' and '.join(sorted((one[1], other[1])))}"))
        for member, (kept, start, end) in self._kept.items():
            for (thing, pod, _), span in (each for value in kept for each in self._spans.get(value, {}).values()):
                if pod != member and span[0] < end and span[1] > start:
                    found.add(("theft", f"{pod} had {thing}, which {member} kept"))
        for name, runs in self.runs.items():
            if len(runs) > 1 and name not in self._kept and name not in self._applied:
                found.add(("twice", f"{name} ran as {runs}"))
        found |= {("lost", name) for name in owed if name not in self.runs}
        return sorted(found | {("leak", each) for each in left})
