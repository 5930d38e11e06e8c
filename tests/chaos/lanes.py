"""Traffic beside the steady mix. Each lane repeats one round, which invites one kind of fault."""

import asyncio
import contextlib
import itertools

from moorline_common.errors import Rejected, RemoteError, Unavailable
from moorline_model import kinds, names
from tests.chaos.applications import Application
from tests.chaos.members import Member
from tests.support import objects as o
from tests.support.planning import read

_FIXED = ("10.9.0.1/24", "10.1.0.200/24")
"""One is in no Subnet. The other is in a Subnet, past the end of its pool."""
_MAC = "02:00:00:00:00:01"
_SLOW_SELECTOR = "[0,1,2,3,4,5,6,7,8,9].all(a, [0,1,2,3,4,5,6,7,8,9].all(b, a + b >= 0))"
_WIDE = o.subnet("wide", "10.100.0.0/22")
"""It has almost an address for each range that one poisonous pod lists, so a search for them runs deep."""


def _static(address, **plugin):
    return {
        "type": "macvlan",
        "master": "eth0",
        "ipam": {"type": "static", "addresses": [{"address": address}]},
    } | plugin


def _template(name, config, selectors=()):
    return o.template(name, o.network(config, selectors=selectors), "default")


def _pod(name, template, cluster=None, choice=names.CLUSTERS, **settings):
    annotations = {choice: cluster} if cluster else None
    return o.pod(name, template, namespace="default", annotations=annotations, **settings)


def _name(value):
    return value["metadata"]["name"]


_PLAIN = _template("plain", o.macvlan("fd00:1::/120"))


class Lanes:
    NAMES = ("fixed", "shared", "subnets", "poison", "preemption", "volumes", "members", "applications")

    def __init__(self, arena, traffic, checker):
        self._arena, self._traffic, self._clusters = arena, traffic, arena.stack.clusters
        self._checker = checker

    async def run(self, name, more):
        for number in itertools.takewhile(lambda _: more(), itertools.count()):
            await getattr(self, name)(number)

    async def fixed(self, number):
        """One pod for each cluster, all wanting the same address or the same MAC. They must take turns."""
        if (turn := number % 3) < len(_FIXED):
            configs = [_static(_FIXED[turn])] * len(self._clusters)
        else:
            configs = [_static(f"10.9.1.{n + 1}/24", mac=_MAC) for n in range(len(self._clusters))]
        templates = [_template(f"fixed-{turn}-{n}", config) for n, config in enumerate(configs)]
        pods = [_pod(f"fixed{number}{c}", _name(t), c) for c, t in zip(self._clusters, templates, strict=True)]
        await self._traffic.send(*templates, *pods)
        await asyncio.gather(*map(self._run_briefly, pods))

    async def shared(self, number):
        """Pods that share a claim arrive at once and prefer different clusters. Most also have a claim of their own."""
        shared = o.claim(f"shared-{number}", {"requests": [o.want("gpu")]}, "default")
        own = [o.claim(f"own-{number}-{n}", {}, "default") for n in range(3)]
        uses = zip(itertools.cycle(self._clusters), [[shared], *([claim, shared] for claim in own)])
        pods = [
            _pod(f"shared{number}-{n}", "plain", cluster, names.PREFERRED_CLUSTERS, claims=map(_name, claims))
            for n, (cluster, claims) in enumerate(uses)
        ]
        await self._traffic.send(shared, *own, _PLAIN, *pods)
        await asyncio.gather(*map(self._run_briefly, pods))

    async def subnets(self, number):
        """A Subnet is declared over addresses that each cluster's pods hold, and is widened while pods wait for it."""
        traffic, prefix, count = self._traffic, f"10.{20 + number // 256}.{number % 256}", len(self._clusters)
        network = f"round-{number}"
        configs = [
            o.macvlan(addresses=[{"address": f"{prefix}.{n + 1}/24"}], network_name=network) for n in range(count)
        ]
        templates = [_template(f"early-{number}-{n}", config) for n, config in enumerate(configs)]
        early = [_pod(f"early{number}{c}", _name(t), c) for c, t in zip(self._clusters[::-1], templates, strict=True)]
        await traffic.send(*templates, *early)
        await asyncio.gather(*(traffic.until_bound(_name(pod)) for pod in early))
        late = [_pod(f"late{number}-{n}", f"late-{number}", self._clusters[n % count]) for n in range(4 * count)]
        await traffic.send(_template(f"late-{number}", o.macvlan(f"{prefix}.0/24", network_name=network)), *late)
        await asyncio.sleep(3)  # so that they are parked by then
        binding = asyncio.gather(*(traffic.until_bound(_name(pod)) for pod in late))
        for end in itertools.chain([2 * count, 3 * count], itertools.repeat(8 * count)):
            await self._declare(o.subnet(network, f"{prefix}.0/24", rangeEnd=f"{prefix}.{end}", network=network))
            if (await asyncio.wait([binding], timeout=1))[0]:
                break
        await binding
        await asyncio.sleep(0.5)
        await traffic.delete(*map(_name, (*early, *late)))

    async def poison(self, number):
        """Pods that cannot be placed, and are costly to find that out about. A plain one must run beside them."""
        await self._declare(_WIDE)
        ranges = [f"10.{110 + n // 256}.{n % 256}.0/24" for n in range(1200)]
        any_vlan = {"type": "vlan", "master": "eth0", "ipam": {}}
        reading_the_id = f'{_SLOW_SELECTOR} && device.attributes["{names.DRIVER}"].vlanId > 5000'
        templates = [
            _template("many-ranges", o.macvlan(*[_WIDE["spec"]["cidr"]] * 1200)),
            _template("long-reason", o.macvlan(*ranges)),
            _template("slow-selector", any_vlan, [reading_the_id]),
        ]
        pods = [_pod(f"poison{number}-{n}", _name(template)) for n, template in enumerate(templates)]
        await self._traffic.send(*templates, *pods)
        if self._arena.planes:
            await self._bulky(f"bulky{number}")
        await asyncio.sleep(5)
        innocent = _pod(f"innocent{number}", "plain")
        await self._traffic.send(_PLAIN, innocent)
        await self._run_briefly(innocent)
        await self._traffic.delete(*map(_name, pods))

    async def preemption(self, number):
        """Two pods hold what an urgent one needs: a VLAN, CPU, or a Subnet's addresses. A lesser rival waits too."""
        traffic, cluster = self._traffic, self._clusters[number // 3 % len(self._clusters)]
        scarce = f"10.{40 + number // 256}.{number % 256}"
        config, requests, nodes = [
            (o.vlan(310, "fd00:1::/120"), {}, "01"),
            (o.macvlan("fd00:1::/120"), {"cpu": 6}, "01"),
            (o.macvlan(f"{scarce}.0/24"), {}, "23"),
        ][number % 3]
        template = _template(f"contested-{number}", config)

        def pod(name, *on, **spec):
            term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [f"{cluster}{n}" for n in on]}
            required = {"nodeSelectorTerms": [{"matchExpressions": [term]}]}
            spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
            return o.pod(name, namespace="default", requests=requests, **spec)

        uses = {"resourceClaims": [{"name": "net", "resourceClaimTemplateName": _name(template)}]}
        holders = [pod(f"holder{number}-{n}", n, **uses) for n in "01"]
        await traffic.send(template, *holders)
        binding = asyncio.gather(*(traffic.until_bound(_name(holder)) for holder in holders))
        while not (await asyncio.wait([binding], timeout=1))[0]:
            await self._declare(o.subnet(f"scarce-{number}", f"{scarce}.0/24", rangeEnd=f"{scarce}.2"))
        claim = o.claim(f"rival{number}", o.network(config), "default")
        rival = pod(f"rival{number}", *nodes, claims=[_name(claim)], schedulerName=names.SCHEDULER)
        for body in (claim, rival):
            await traffic.create_in(cluster, body)
        urgent = pod(f"urgent{number}", *nodes, priorityClassName="urgent", **uses)
        await traffic.send(template, urgent)
        await traffic.until_bound(_name(urgent))
        survivors = [_name(holder) for holder in holders if await traffic.find_in(cluster, holder)]
        self._checker.preempted(_name(urgent), _name(rival), survivors)
        for body in (rival, claim):
            await traffic.delete_in(cluster, body)
        await traffic.delete(*map(_name, (urgent, *holders)))

    async def volumes(self, number):
        """Pods hold one node's VLAN in turn while their volumes are provisioned. One is deleted in the middle."""
        template = _template("stores", o.vlan(311, "fd00:1::/120"))
        where = o.on(f"{self._clusters[number % len(self._clusters)]}4")
        pods = [_pod(f"stores{number}-{n}", "stores", volumes=[o.ephemeral("data", "late")], **where) for n in range(3)]
        await self._traffic.send(template, *pods)
        await asyncio.sleep(number % 5 / 20)
        await self._traffic.delete(_name(pods[0]))
        await asyncio.gather(*map(self._run_briefly, pods[1:]))

    async def members(self, number):
        """A StatefulSet's member is deleted again and again, while the steady mix wants its addresses."""
        member = Member(
            self._arena, self._traffic, self._checker, self._clusters[number % len(self._clusters)], f"set{number}"
        )
        for life in range(3):
            await member.start()
            await asyncio.sleep(0.3)
            await member.stop(force=life % 2 == 1, for_good=life == 2)
            await asyncio.sleep(life)

    async def applications(self, number):
        """A Deployment, a StatefulSet and a Job go through the hub. A long fault fails the Deployment over."""
        await Application(self._traffic, self._checker, number, self._clusters).live()

    async def _declare(self, subnet):
        """A fault can refuse it, and a restore can take it back, so callers declare it again and again."""
        with contextlib.suppress(Unavailable, Rejected):
            await self._arena.hub.apply(read(subnet))

    async def _bulky(self, name):
        """An API server writes each of these characters as six."""
        pod, port = o.pod(name, namespace="default", schedulerName="nobody"), self._arena.ports["a"]
        pod["spec"]["containers"][0]["args"] = ["<>" * 400_000]
        with contextlib.suppress(RemoteError):
            await port.delete(kinds.POD, await port.create(kinds.POD, pod), force=True)

    async def _run_briefly(self, pod):
        await self._traffic.until_bound(_name(pod))
        await asyncio.sleep(0.6)
        await self._traffic.delete(_name(pod))
