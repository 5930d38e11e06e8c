"""Finds devices and addresses for all of a pod's requests on one node, or for none.

Depth first with backtracking, in Kubernetes' order, and the first solution wins. Counting comes first, so asking for
more than there is costs no search. While it runs, the search books its picks in the state's usage; it always takes
them out again.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from moorline_model.claims import MAX_RESULTS
from moorline_model.network_devices import BANDWIDTH
from moorline_model.quantity import NANO
from moorline_model.reports import Shortage
from moorline_model.slices import Attribute
from moorline_placement.devices.candidates import Candidate, candidates
from moorline_placement.devices.demand import Way
from moorline_placement.devices.inventory import Offer
from moorline_placement.network import picking
from moorline_placement.network.links import wanted
from moorline_placement.network.picking import Picked, Pools
from moorline_placement.state import ClusterState
from moorline_placement.verdicts import Refusal

STEP_BUDGET = 20_000


class Pick(NamedTuple):
    way: Way
    candidate: Candidate


class Solution(NamedTuple):
    picks: tuple[Pick, ...] = ()
    addresses: tuple[tuple[Way, Picked], ...] = ()


class Miss(NamedTuple):
    shortage: Shortage
    curable: bool = True
    """False if what is short is shared by all nodes, so that another would not bring more."""
    lasting: bool = False
    """True if it holds until one of the devices is freed or changed."""


class _OutOfSteps(Exception):
    pass


class Search:
    def __init__(
        self, state: ClusterState, requests: list[tuple[Way, ...]], row: int, pools: Pools, budget: int
    ) -> None:
        self.steps = 0
        self._state, self._requests, self._row, self._pools, self._budget = state, requests, row, pools, budget
        self._node = state.table.node(row)
        self._picks: list[Pick] = []
        self._values: dict[Hashable, list[Attribute]] = {}
        self._outcome: Solution | Miss | None = None

    def run(self) -> Solution | Miss:
        """Raises Refusal where Kubernetes gives up on the whole pod, as on a selector that fails."""
        if miss := self._count():
            return miss._replace(lasting=True)
        labels = " and ".join(dict.fromkeys(ways[0].claim.label for ways in self._requests))
        try:
            self._request(0)
        except _OutOfSteps:
            return Miss(Shortage("search-budget", 1, what=labels))
        return self._outcome or Miss(Shortage("device-conflict", 1, what=labels))

    def _free(self, way: Way, candidate: Candidate) -> bool:
        usage, device = self._state.usage, candidate.offer.device
        if way.spec.admin_access:
            return not any(p.way.claim is way.claim and p.candidate.offer is candidate.offer for p in self._picks)
        return not (candidate.link and candidate.link.taken) and all(
            usage.allows(take, device) for take in candidate.takes
        )

    def _count(self) -> Miss | None:
        """What can be ruled out without searching. It stops at a failing selector, which only the search can judge."""
        exclusive: list[tuple[frozenset[Hashable], int]] = []
        for ways in self._requests:
            self._state.budget.check()
            misses = []
            for way in ways:
                free, everything = self._survey(way)
                if any(candidate.failure for candidate in free):
                    return None
                needed = (everything or 1) if way.spec.allocation_mode == "All" else way.spec.count
                if way.spec.allocation_mode != "All" and any(not c.takes[0].whole for c in free):
                    continue
                whole = all(candidate.takes[0].whole for candidate in free)
                surveyed_all = way.interface is None or len(free) <= len(self._requests)
                if len(ways) == 1 and whole and surveyed_all and not way.spec.admin_access:  # add up its rivals
                    pool = frozenset(candidate.takes[0].id for candidate in free)
                    exclusive.append((pool, needed))
                    needed = sum(count for other, count in exclusive if other <= pool)
                if len(free) < needed:
                    misses.append(self._miss(way, needed, len(free)))
            if len(misses) == len(ways):
                return misses[-1]
        return None

    def _survey(self, way: Way) -> tuple[list[Candidate], int]:
        """The free candidates, and how many match at all. It looks at no more links than could be needed."""
        free, everything = [], 0
        if way.spec.allocation_mode == "All":
            for name, pool in self._state.inventory.pools_for(self._node):
                if not pool.sound and (not pool.offers or any(offer.reaches(self._node) for offer in pool.offers)):
                    raise Refusal.pending("pool-incomplete", name)
        for candidate in candidates(self._state, way, self._row):
            everything += 1
            if candidate.failure and way.spec.allocation_mode == "All":
                raise self._refusal(way, candidate.offer, candidate.failure.problem)
            if self._free(way, candidate) and (candidate.failure or not candidate.taint):
                free.append(candidate)
                if way.interface and len(free) > len(self._requests):
                    break
        return free, everything

    def _miss(self, way: Way, needed: int, free: int) -> Miss:
        everything = list(candidates(self._state, way, self._row))
        matching = [c for c in everything if not c.taint]
        curable = not everything or any(candidate.offer.node for candidate in everything)
        if (everything and not matching) or (not way.interface and len(matching) < needed <= len(everything)):
            taint = next(c.taint for c in everything if c.taint)
            return Miss(Shortage("device-taint", 1, needed, free, str(taint)), curable)
        if not way.interface:
            return Miss(Shortage("insufficient-devices", 1, needed, free, way.label), curable)
        if not matching:
            what = wanted(way.interface) + (f" with {way.bandwidth} bit/s" if way.bandwidth else "")
            what += f" that request {way.name!r} selects" if way.selectors else ""
            what += " and that no other namespace has" if way.selectors and len(way.barred_vlans) > 1 else ""
            what += " that no other namespace has" if not way.selectors and len(way.barred_vlans) > 1 else ""
            return Miss(Shortage("no-parent", 1, needed, 0, what))
        usage, parents = self._state.usage, ", ".join(dict.fromkeys(c.link.parent for c in matching if c.link))
        sharable = [c for c in matching if usage.allows(c.takes[-1]._replace(amounts=()), c.offer.device)]
        if not sharable:
            return Miss(Shortage("parent-taken", 1, needed, free, parents))
        if any(usage.allows(c.takes[-1], c.offer.device) for c in sharable):
            code = "vlan-taken" if way.interface.plugin == "vlan" else "parent-taken"
            return Miss(Shortage(code, 1, needed, free, wanted(way.interface) if code == "vlan-taken" else parents))
        spare = max(
            c.offer.device.capacity[BANDWIDTH].value.nanos - usage.consumed(c.takes[-1].id, BANDWIDTH) for c in sharable
        )
        return Miss(Shortage("insufficient-bandwidth", 1, way.bandwidth, spare // NANO, parents))

    def _request(self, index: int) -> bool:
        if index == len(self._requests):
            return self._finish()
        for way in self._requests[index]:
            if way.spec.allocation_mode == "All":
                if self._all(index, way):
                    return True
            elif self._some(index, way, way.spec.count, 0):
                return True
        return False

    def _some(self, index: int, way: Way, missing: int, start: int) -> bool:
        """Devices are tried in rising order only, so that no set is tried in each of its permutations."""
        if not missing:
            return self._request(index + 1)
        for place, candidate in itertools.islice(enumerate(candidates(self._state, way, self._row)), start, None):
            if self._usable(way, candidate) and self._agrees(way, candidate.offer):
                with self._picked(way, candidate):
                    again = not candidate.takes[0].whole and not way.spec.admin_access
                    if self._some(index, way, missing - 1, place if again else place + 1):
                        return True
        return False

    def _all(self, index: int, way: Way) -> bool:
        everything = list(candidates(self._state, way, self._row))
        if len(everything) > MAX_RESULTS and len(self._requests[index]) == 1:
            raise Refusal.invalid(f"{way.label}: {len(everything)} devices match, and a claim can hold {MAX_RESULTS}")
        with contextlib.ExitStack() as picked:
            for candidate in everything:
                if not self._usable(way, candidate):
                    return False
                if not self._agrees(way, candidate.offer):
                    raise self._refusal(
                        way, candidate.offer, "the request is for all devices, but a constraint bars it"
                    )
                picked.enter_context(self._picked(way, candidate))
            return bool(everything) and self._request(index + 1)

    def _usable(self, way: Way, candidate: Candidate) -> bool:
        if not self._free(way, candidate):
            return False
        self.steps += 1
        self._state.budget.check()
        if self.steps > self._budget:
            raise _OutOfSteps
        offer = candidate.offer
        if candidate.failure:
            raise self._refusal(way, offer, candidate.failure.problem)
        if offer.device.consumes_counters:
            pool = self._state.inventory.pools[offer.id.driver, offer.id.pool]
            if not self._state.usage.counters_allow(offer, pool):
                return False
        return not candidate.taint

    def _agrees(self, way: Way, offer: Offer) -> bool:
        for number, constraint in way.constraints:
            value = _attribute(offer, constraint.match_attribute or constraint.distinct_attribute or "")
            earlier = self._values.get((way.claim.entry, number), [])
            if value is None or (earlier and (value in earlier) != bool(constraint.match_attribute)):
                return False
        return True

    @contextlib.contextmanager
    def _picked(self, way: Way, candidate: Candidate) -> Iterator[None]:
        lists = []
        for number, constraint in way.constraints:
            value = _attribute(candidate.offer, constraint.match_attribute or constraint.distinct_attribute or "")
            assert value is not None
            lists.append(self._values.setdefault((way.claim.entry, number), []))
            lists[-1].append(value)
        takes = () if way.spec.admin_access else candidate.takes
        self._state.usage.apply(takes, +1)
        self._picks.append(Pick(way, candidate))
        try:
            yield
        finally:
            self._picks.pop()
            self._state.usage.apply(takes, -1)
            for values in lists:
                values.pop()

    def _finish(self) -> bool:
        owners = [(pick.way, need) for pick in self._picks for need in pick.way.needs]
        needs, cluster = [need for _, need in owners], self._state.name
        picked = picking.pick(needs, self._pools, lambda subnet: subnet.reaches_node(cluster, self._node))
        if isinstance(picked, Shortage):
            anywhere = picking.pick(needs, self._pools, lambda _: True)
            self._outcome = Miss(picked, curable=not isinstance(anywhere, Shortage))
            return all(len(ways) == 1 for ways in self._requests)  # other devices would need the same addresses
        addresses = tuple((way, each) for (way, _), each in zip(owners, picked, strict=True))
        shares = {
            (w.claim.entry, p.need.request, w.name, p.source.subnet.name) for w, p in addresses if p.source.subnet
        }
        results = Counter([pick.way.claim.entry for pick in self._picks] + [share[0] for share in shares])
        if max(results.values(), default=0) > MAX_RESULTS:
            if any(len(ways) > 1 for ways in self._requests):
                return False
            raise Refusal.invalid(f"a claim needs {max(results.values())} results, and can hold {MAX_RESULTS}")
        for way, candidate in self._picks:
            if candidate.offer.device.binding_conditions:
                raise self._refusal(way, candidate.offer, "bindingConditions are not supported")
        self._outcome = Solution(tuple(self._picks), addresses)
        return True

    def _refusal(self, way: Way, offer: Offer, problem: str) -> Refusal:
        return Refusal.invalid(f"{way.label}, device {'/'.join(offer.id)}: {problem}")


def _attribute(offer: Offer, name: str) -> Attribute | None:
    domain, _, bare = name.rpartition("/")
    attributes = offer.device.attributes
    return attributes.get(name) or (attributes.get(bare) if domain == offer.id.driver else None)
