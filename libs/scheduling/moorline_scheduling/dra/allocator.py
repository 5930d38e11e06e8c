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

from moorline_model.k8s.claims import MAX_RESULTS
from moorline_model.k8s.quantity import NANO
from moorline_model.k8s.slices import Attribute
from moorline_model.network.devices import BANDWIDTH
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.devices import PublishedDevice
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.candidates import DeviceCandidate, candidates
from moorline_scheduling.dra.demand import SubRequest
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.network import address_choice
from moorline_scheduling.network.address_choice import AddressChoice
from moorline_scheduling.network.links import wanted

STEP_BUDGET = 20_000


class DeviceChoice(NamedTuple):
    subrequest: SubRequest
    candidate: DeviceCandidate


class Solution(NamedTuple):
    picks: tuple[DeviceChoice, ...] = ()
    addresses: tuple[tuple[SubRequest, AddressChoice], ...] = ()


class AllocationFailure(NamedTuple):
    shortage: Shortage
    resolvable: bool = True
    """False if what is short is shared by all nodes, so that another would not bring more."""
    lasting: bool = False
    """True if it holds until one of the devices is freed or changed."""


class _OutOfSteps(Exception):
    pass


class Allocator:
    def __init__(self, state: ClusterState, requests: list[tuple[SubRequest, ...]], row: int, budget: int) -> None:
        self.steps = 0
        self._state, self._requests, self._row, self._budget = state, requests, row, budget
        self._node = state.table.node(row)
        self._picks: list[DeviceChoice] = []
        self._values: dict[Hashable, list[Attribute]] = {}
        self._outcome: Solution | AllocationFailure | None = None

    def run(self) -> Solution | AllocationFailure:
        """Raises PodRejected where Kubernetes gives up on the whole pod, as on a selector that fails."""
        if miss := self._count():
            return miss._replace(lasting=True)
        labels = " and ".join(dict.fromkeys(alternatives[0].claim.label for alternatives in self._requests))
        try:
            self._request(0)
        except _OutOfSteps:
            return AllocationFailure(Shortage(ReasonCode.SEARCH_BUDGET, 1, what=labels))
        return self._outcome or AllocationFailure(Shortage(ReasonCode.DEVICE_CONFLICT, 1, what=labels))

    def _free(self, subrequest: SubRequest, candidate: DeviceCandidate) -> bool:
        usage, device = self._state.usage, candidate.published.device
        if subrequest.spec.admin_access:
            return not any(
                p.subrequest.claim is subrequest.claim and p.candidate.published is candidate.published
                for p in self._picks
            )
        return not (candidate.link and candidate.link.taken) and all(
            usage.allows(use, device) for use in candidate.uses
        )

    def _count(self) -> AllocationFailure | None:
        """What can be ruled out without searching. It stops at a failing selector, which only the search can judge."""
        exclusive: list[tuple[frozenset[Hashable], int]] = []
        for alternatives in self._requests:
            self._state.budget.check()
            misses = []
            for subrequest in alternatives:
                free, everything = self._survey(subrequest)
                if any(candidate.failure for candidate in free):
                    return None
                needed = (everything or 1) if subrequest.spec.allocation_mode == "All" else subrequest.spec.count
                if subrequest.spec.allocation_mode != "All" and any(not c.uses[0].whole for c in free):
                    continue
                whole = all(candidate.uses[0].whole for candidate in free)
                surveyed_all = subrequest.interface is None or len(free) <= len(self._requests)
                if (
                    len(alternatives) == 1 and whole and surveyed_all and not subrequest.spec.admin_access
                ):  # add up its rivals
                    pool = frozenset(candidate.uses[0].id for candidate in free)
                    exclusive.append((pool, needed))
                    needed = sum(count for other, count in exclusive if other <= pool)
                if len(free) < needed:
                    misses.append(self._miss(subrequest, needed, len(free)))
            if len(misses) == len(alternatives):
                return misses[-1]
        return None

    def _survey(self, subrequest: SubRequest) -> tuple[list[DeviceCandidate], int]:
        """The free candidates, and how many match at all. It looks at no more links than could be needed."""
        free, everything = [], 0
        if subrequest.spec.allocation_mode == "All":
            for name, pool in self._state.inventory.pools_for(self._node):
                if not pool.sound and (
                    not pool.published_devices
                    or any(published.reaches(self._node) for published in pool.published_devices)
                ):
                    raise PodRejected.pending(ReasonCode.POOL_INCOMPLETE, name)
        for candidate in candidates(self._state, subrequest, self._row):
            everything += 1
            if candidate.failure and subrequest.spec.allocation_mode == "All":
                raise self._refusal(subrequest, candidate.published, candidate.failure.problem)
            if self._free(subrequest, candidate) and (candidate.failure or not candidate.taint):
                free.append(candidate)
                if subrequest.interface and len(free) > len(self._requests):
                    break
        return free, everything

    def _miss(self, subrequest: SubRequest, needed: int, free: int) -> AllocationFailure:
        everything = list(candidates(self._state, subrequest, self._row))
        matching = [c for c in everything if not c.taint]
        resolvable = not everything or any(candidate.published.node for candidate in everything)
        if (everything and not matching) or (not subrequest.interface and len(matching) < needed <= len(everything)):
            taint = next(c.taint for c in everything if c.taint)
            return AllocationFailure(Shortage(ReasonCode.DEVICE_TAINT, 1, needed, free, str(taint)), resolvable)
        if not subrequest.interface:
            return AllocationFailure(
                Shortage(ReasonCode.INSUFFICIENT_DEVICES, 1, needed, free, subrequest.label), resolvable
            )
        if not matching:
            what = wanted(subrequest.interface) + (
                f" with {subrequest.bandwidth} bit/s" if subrequest.bandwidth else ""
            )
            what += f" that request {subrequest.name!r} selects" if subrequest.selectors else ""
            what += (
                " and that no other namespace has" if subrequest.selectors and len(subrequest.barred_vlans) > 1 else ""
            )
            what += (
                " that no other namespace has" if not subrequest.selectors and len(subrequest.barred_vlans) > 1 else ""
            )
            return AllocationFailure(Shortage(ReasonCode.NO_PARENT, 1, needed, 0, what))
        usage, parents = self._state.usage, ", ".join(dict.fromkeys(c.link.parent for c in matching if c.link))
        sharable = [c for c in matching if usage.allows(c.uses[-1]._replace(amounts=()), c.published.device)]
        if not sharable:
            return AllocationFailure(Shortage(ReasonCode.PARENT_TAKEN, 1, needed, free, parents))
        if any(usage.allows(c.uses[-1], c.published.device) for c in sharable):
            if subrequest.interface.plugin == "vlan":
                return AllocationFailure(Shortage(ReasonCode.VLAN_TAKEN, 1, needed, free, wanted(subrequest.interface)))
            return AllocationFailure(Shortage(ReasonCode.PARENT_TAKEN, 1, needed, free, parents))
        spare = max(
            c.published.device.capacity[BANDWIDTH].value.nanos - usage.consumed(c.uses[-1].id, BANDWIDTH)
            for c in sharable
        )
        return AllocationFailure(
            Shortage(ReasonCode.INSUFFICIENT_BANDWIDTH, 1, subrequest.bandwidth, spare // NANO, parents)
        )

    def _request(self, index: int) -> bool:
        if index == len(self._requests):
            return self._finish()
        for subrequest in self._requests[index]:
            if subrequest.spec.allocation_mode == "All":
                if self._all(index, subrequest):
                    return True
            elif self._some(index, subrequest, subrequest.spec.count, 0):
                return True
        return False

    def _some(self, index: int, subrequest: SubRequest, missing: int, start: int) -> bool:
        """Devices are tried in rising order only, so that no set is tried in each of its permutations."""
        if not missing:
            return self._request(index + 1)
        for place, candidate in itertools.islice(
            enumerate(candidates(self._state, subrequest, self._row)), start, None
        ):
            if self._usable(subrequest, candidate) and self._agrees(subrequest, candidate.published):
                with self._picked(subrequest, candidate):
                    again = not candidate.uses[0].whole and not subrequest.spec.admin_access
                    if self._some(index, subrequest, missing - 1, place if again else place + 1):
                        return True
        return False

    def _all(self, index: int, subrequest: SubRequest) -> bool:
        everything = list(candidates(self._state, subrequest, self._row))
        if len(everything) > MAX_RESULTS and len(self._requests[index]) == 1:
            raise PodRejected.invalid(
                f"{subrequest.label}: {len(everything)} devices match, and a claim can hold {MAX_RESULTS}"
            )
        with contextlib.ExitStack() as picked:
            for candidate in everything:
                if not self._usable(subrequest, candidate):
                    return False
                if not self._agrees(subrequest, candidate.published):
                    raise self._refusal(
                        subrequest, candidate.published, "the request is for all devices, but a constraint bars it"
                    )
                picked.enter_context(self._picked(subrequest, candidate))
            return bool(everything) and self._request(index + 1)

    def _usable(self, subrequest: SubRequest, candidate: DeviceCandidate) -> bool:
        if not self._free(subrequest, candidate):
            return False
        self.steps += 1
        self._state.budget.check()
        if self.steps > self._budget:
            raise _OutOfSteps
        published = candidate.published
        if candidate.failure:
            raise self._refusal(subrequest, published, candidate.failure.problem)
        if published.device.consumes_counters:
            pool = self._state.inventory.pools[published.id.driver, published.id.pool]
            if not self._state.usage.counters_allow(published, pool):
                return False
        return not candidate.taint

    def _agrees(self, subrequest: SubRequest, published: PublishedDevice) -> bool:
        for number, constraint in subrequest.constraints:
            value = _attribute(published, constraint.match_attribute or constraint.distinct_attribute or "")
            earlier = self._values.get((subrequest.claim.entry, number), [])
            if value is None or (earlier and (value in earlier) != bool(constraint.match_attribute)):
                return False
        return True

    @contextlib.contextmanager
    def _picked(self, subrequest: SubRequest, candidate: DeviceCandidate) -> Iterator[None]:
        lists = []
        for number, constraint in subrequest.constraints:
            value = _attribute(candidate.published, constraint.match_attribute or constraint.distinct_attribute or "")
            assert value is not None
            lists.append(self._values.setdefault((subrequest.claim.entry, number), []))
            lists[-1].append(value)
        uses = () if subrequest.spec.admin_access else candidate.uses
        self._state.usage.apply(uses, +1)
        self._picks.append(DeviceChoice(subrequest, candidate))
        try:
            yield
        finally:
            self._picks.pop()
            self._state.usage.apply(uses, -1)
            for values in lists:
                values.pop()

    def _finish(self) -> bool:
        owners = [(pick.subrequest, need) for pick in self._picks for need in pick.subrequest.needs]
        needs, cluster = [need for _, need in owners], self._state.name
        picked = address_choice.pick(needs, lambda subnet: subnet.reaches_node(cluster, self._node))
        if isinstance(picked, Shortage):
            anywhere = address_choice.pick(needs, lambda _: True)
            self._outcome = AllocationFailure(picked, resolvable=not isinstance(anywhere, Shortage))
            return all(
                len(alternatives) == 1 for alternatives in self._requests
            )  # other devices would need the same addresses
        addresses = tuple((subrequest, each) for (subrequest, _), each in zip(owners, picked, strict=True))
        shares = {
            (w.claim.entry, p.need.request, w.name, p.source.subnet.name) for w, p in addresses if p.source.subnet
        }
        results = Counter([pick.subrequest.claim.entry for pick in self._picks] + [share[0] for share in shares])
        if max(results.values(), default=0) > MAX_RESULTS:
            if any(len(alternatives) > 1 for alternatives in self._requests):
                return False
            raise PodRejected.invalid(f"a claim needs {max(results.values())} results, and can hold {MAX_RESULTS}")
        for subrequest, candidate in self._picks:
            if candidate.published.device.binding_conditions:
                raise self._refusal(subrequest, candidate.published, "bindingConditions are not supported")
        self._outcome = Solution(tuple(self._picks), addresses)
        return True

    def _refusal(self, subrequest: SubRequest, published: PublishedDevice, problem: str) -> PodRejected:
        return PodRejected.invalid(f"{subrequest.label}, device {'/'.join(published.id)}: {problem}")


def _attribute(published: PublishedDevice, name: str) -> Attribute | None:
    domain, _, bare = name.rpartition("/")
    attributes = published.device.attributes
    return attributes.get(name) or (attributes.get(bare) if domain == published.id.driver else None)
