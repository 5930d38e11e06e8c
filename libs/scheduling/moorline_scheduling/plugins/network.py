"""A node must reach subnets with enough free addresses. This spares the device search a hopeless pod."""

from collections.abc import Iterator

import numpy as np

from moorline_model.api.reports import Shortage
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.dra.demand import SubRequest
from moorline_scheduling.framework.interface import CycleState, Rejection
from moorline_scheduling.network.address_choice import Pools, pick
from moorline_scheduling.network.needs import node_bound


def check(cycle: CycleState, requests: list[tuple[SubRequest, ...]], pools: Pools) -> Iterator[Rejection]:
    needs = [need for alternatives in requests if len(alternatives) == 1 for need in alternatives[0].needs]
    if not needs:
        return
    state = cycle.state
    anywhere = pick(needs, pools, lambda _: True)
    if not node_bound(needs) or not state.table.live.any():
        if isinstance(anywhere, Shortage):
            yield _rejection(state.table.live, anywhere, resolvable=False)
        return
    subnets = {source.subnet.name: source.subnet for need in needs for source in need.sources if source.subnet}
    reach = [
        cycle.nodes_where("subnet", subnet.spec, lambda node, subnet=subnet: subnet.reaches_node(state.name, node))  # type: ignore[misc]
        for subnet in subnets.values()
    ]
    patterns, groups = np.unique(np.transpose(reach), axis=0, return_inverse=True)
    for group, pattern in enumerate(patterns):  # nodes that reach the same subnets share one answer
        state.budget.check()
        reached = {name for name, reaches in zip(subnets, pattern, strict=True) if reaches}
        outcome = pick(needs, pools, lambda subnet, reached=reached: subnet.name in reached)  # type: ignore[misc]
        if isinstance(outcome, Shortage):
            yield _rejection(groups.ravel() == group, outcome, resolvable=not isinstance(anywhere, Shortage))


def _rejection(nodes: Mask, shortage: Shortage, *, resolvable: bool) -> Rejection:
    def explain(blamed: Mask) -> Iterator[Shortage]:
        yield Shortage(shortage.code, int(blamed.sum()), shortage.needed, shortage.free, shortage.what)

    return Rejection(nodes, explain, resolvable)
