"""Gives the page's overview the first rows of the cluster's lists, in one reply."""

from moorline_agent.hub_api.inventory.nodes import NodeFinder
from moorline_agent.hub_api.inventory.pods import PodFinder
from moorline_agent.hub_api.inventory.workloads import WorkloadFinder
from moorline_common import messages as m
from moorline_common.listings import HIGHLIGHTS


async def highlights(workloads: WorkloadFinder, pods: PodFinder, nodes: NodeFinder, _: m.Empty) -> m.Highlights:
    return m.Highlights(
        workloads=await workloads.find(m.FindWorkloads(HIGHLIGHTS)),
        stuck_pods=await pods.find(m.FindPods(HIGHLIGHTS, state="stuck")),
        faulty_nodes=await nodes.find(m.FindNodes(HIGHLIGHTS, having="faults")),
    )
