"""A whole agent on a simulated cluster and virtual time. The test plays its nodes, its controllers and the hub."""

import contextlib
import secrets
import types

from moorline_agent.cluster import Cluster
from moorline_agent.config import AgentConfig
from moorline_agent.records.grants import GrantRecord, Grants
from moorline_agent.term import _Term
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_model import kinds, names
from moorline_model.codec import convert
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import Grant
from moorline_model.network.leases import lease_of
from moorline_model.network.subnets import Subnet
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import kubevirt
from tests.support import objects as o

OPTIONAL = kinds.DEFINITION, kinds.IP_POOL, *kubevirt.KINDS
KINDS = kinds.BY_NAME | {kind.name: kind for kind in (*OPTIONAL, kinds.SERVICE)}


class FakeBus:
    def __init__(self):
        self.silent_nodes, self.took_over, self.history = set(), [], []
        self.is_cut_off = False
        self.handlers = {}

    @contextlib.asynccontextmanager
    async def serving(self, topic, handler, *_):
        self.handlers[topic] = handler
        yield

    listening = serving

    async def call(self, call, request, _cluster, node=None):
        if node in self.silent_nodes or (node is None and self.is_cut_off):
            raise Unavailable("no answer")
        if call is subjects.TAKE_OVER:
            self.took_over.append(node)
        if call is subjects.ADD_HISTORY:
            self.history += request.holdings
        return m.ReleaseAnswer(gone=True)


class Site:
    def __init__(self, clock, background, *contents):
        self.clock, self.background, self.tasks, self.bus = clock, background, [], FakeBus()
        self.client = SimulatedClient(SimulatedApi(contents=o.flat(contents), clock=clock))

    async def grant(self, *subnets):
        """Stores these Subnets, with all their addresses granted. An agent reads them when it starts."""
        record = GrantRecord(self.client, names.NAMESPACE)
        await record.load()
        declared = tuple(convert(subnet, Subnet) for subnet in subnets)
        await record.store(Grants({"": Grant(held=AddressSet.everything(), subnets=declared)}))

    def stop(self):
        for task in self.tasks:
            task.cancel()

    async def lead(self):
        """Starts a new agent in place of the last one."""
        self.stop()
        self.cluster = Cluster(self.client, AgentConfig("c"), self.clock, lambda: None, OPTIONAL)
        self.tasks = [self.background(self.cluster.informer.run())]
        await self.clock.advance()
        membership = types.SimpleNamespace(on_new_era=lambda _: None, fleet_size=1)
        self.term = _Term(self.bus, self.clock, self.cluster, self.client, membership, None)
        await self.term.load()
        running = *self.term.local_controllers(), self.term._holdings.sender
        self.tasks += [self.background(controller.run()) for controller in running]
        await self.clock.advance(4)

    async def create(self, body):
        """Returns the body with its UID. A pod with the Multus annotation gets what the webhook gives it."""
        kind = KINDS[body["kind"]]
        metadata = ({"namespace": "default"} if kind.namespaced else {}) | body["metadata"]
        if kind is kinds.POD:
            body = body | {"spec": {"schedulerName": names.SCHEDULER} | body["spec"]}
            if names.MULTUS_NETWORKS in metadata.get("annotations", ()):
                claim = f"{metadata['name']}-networks-{secrets.token_hex(4)}"
                body["spec"]["resourceClaims"] = [{"name": names.NETWORKS_ENTRY, "resourceClaimName": claim}]
        made = await self.client.create(kind, body | {"metadata": metadata})
        await self.clock.advance(2)
        return body | {"metadata": metadata | {"uid": made.uid}}

    async def get(self, body):
        return await self.client.get(*_place(body))

    async def patch(self, body, **patch):
        await self.client.update(*_place(body), patch, status="status" in patch)
        await self.clock.advance(2)

    async def delete(self, *bodies):
        for body in bodies:
            await self.client.delete(KINDS[body["kind"]], await self.get(body), force=True)
        await self.clock.advance(3)

    async def claims(self, pod):
        found = await self.get(pod)
        return [await self.client.get(kinds.CLAIM, (found.namespace, name)) for name in found.claim_names]

    async def attachments(self, pod):
        """Returns the interfaces of a pod that is bound."""
        assert (await self.get(pod)).spec.node_name, await self.reason(pod)
        return [attachment for claim in await self.claims(pod) for attachment in lease_of(claim).attachments]

    async def identity(self, pod):
        """Returns the addresses and the MAC of each of the pod's interfaces."""
        return [([one.address for one in link.addresses], link.mac) for link in await self.attachments(pod)]

    async def reason(self, pod):
        """Returns why a pod that is not bound waits."""
        found = await self.get(pod)
        assert not found.spec.node_name
        return found.condition("PodScheduled").message

    async def report_attached(self, pod, mac="0a:00:00:00:00:01"):
        """Tells the agent, as the pod's node would, that the interfaces are made."""
        for claim in await self.claims(pod):
            lease = lease_of(claim)
            made = tuple(
                m.Interface(link.interface, link.mac or mac, tuple(one.address for one in link.addresses))
                for link in lease.attachments
            )
            notice = m.Attached(m.ClaimOnNode(claim.key, claim.uid, lease.pod_uid), made)
            await self.ask(subjects.ATTACHED, notice, lease.node)

    async def ask(self, call, request, node):
        """Returns the agent's answer to a node."""
        answer = self.background(self.bus.handlers[call](request, node))
        await self.clock.advance(2)
        return answer.result()

    async def stored(self, prefix):
        """Returns the entries of a paged record."""
        pages = (await self.client.list(kinds.CONFIG_MAP)).objects
        return [text for page in pages if page.name.startswith(prefix) for text in page.data.values()]


def _place(body):
    return KINDS[body["kind"]], (body["metadata"].get("namespace", ""), body["metadata"]["name"])
