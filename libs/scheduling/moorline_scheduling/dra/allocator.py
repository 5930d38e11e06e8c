"""Finds devices and addresses for all of a pod's requests on one node, or for none.

The search is depth first with backtracking, in Kubernetes' order, and the first solution wins. Free devices are counted
first, so a request for more than there is costs no search. The search records its picks in the state's device usage
while it runs, and always removes them again.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from moorline_model.k8s.claims import MAX_RESULTS, Constraint
from moorline_model.k8s.quantity import NANO
from moorline_model.network.cni import Interface
from moorline_model.network.devices import BANDWIDTH
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.devices import PublishedDevice
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.candidates import DeviceCandidate, candidates, links_on, obstacle_on
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.network import address_choice
from moorline_scheduling.network.address_choice import AddressChoice
from moorline_scheduling.network.links import wanted
from moorline_scheduling.network.reach import Reach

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
    def __init__(
        self, state: ClusterState, requests: list[tuple[SubRequest, ...]], row: int, budget: int, reach: Reach | None
    ) -> None:
        """`reach` is that of the requests without alternatives."""
        self.steps = 0
        self._state = state
        self._requests = requests
        self._row = row
        self._reach = reach
        self._budget = budget
        self._node = state.table.node(row)
        self._picks: list[DeviceChoice] = []
        self._constraint_values: dict[Hashable, list[frozenset[object]]] = {}
        """By claim and constraint, the values that the devices picked so far have for its attribute."""
        self._outcome: Solution | AllocationFailure | None = None

    def run(self) -> Solution | AllocationFailure:
        """Returns the first solution, or why there is none.

        Raises PodRejected where Kubernetes gives up on the whole pod, as it does on a selector that fails.
        """
        if failure := self._check_pools() or self._check_counts():
            return failure._replace(lasting=True)
        labels = " and ".join(dict.fromkeys(alternatives[0].claim.label for alternatives in self._requests))
        try:
            self._allocate_request(0)
        except _OutOfSteps:
            return AllocationFailure(Shortage(ReasonCode.SEARCH_BUDGET, nodes=1, what=labels))
        return self._outcome or AllocationFailure(Shortage(ReasonCode.DEVICE_CONFLICT, nodes=1, what=labels))

    def _is_free(self, subrequest: SubRequest, candidate: DeviceCandidate) -> bool:
        usage = self._state.usage
        device = candidate.published.device
        if subrequest.spec.admin_access:
            return not any(
                pick.subrequest.claim is subrequest.claim and pick.candidate.published is candidate.published
                for pick in self._picks
            )
        return not (candidate.link and candidate.link.taken) and all(
            usage.allows(use, device) for use in candidate.uses
        )

    def _check_pools(self) -> AllocationFailure | None:
        """Returns a failure if a request is for all devices, and a pool of this node does not show all of its own."""
        if all(sub.spec.allocation_mode != "All" for alternatives in self._requests for sub in alternatives):
            return None
        for name, pool in self._state.inventory.pools_for(self._node):
            devices = pool.published_devices
            if not pool.is_valid and (not devices or any(published.reaches(self._node) for published in devices)):
                shortage = Shortage(ReasonCode.POOL_INCOMPLETE, nodes=1, what=name)
                return AllocationFailure(shortage, resolvable="" not in pool.places)
        return None

    def _check_counts(self) -> AllocationFailure | None:
        """Returns a failure if some request has too few free devices, which takes no search to see.

        It gives up at a selector that fails, because only the search can tell whether that device is reached.
        """
        exclusive: list[tuple[frozenset[Hashable], int]] = []
        for alternatives in self._requests:
            self._state.budget.check()
            failures = []
            for subrequest in alternatives:
                free, matching = self._free_candidates(subrequest)
                if any(candidate.failure for candidate in free):
                    return None
                needed = (matching or 1) if subrequest.spec.allocation_mode == "All" else subrequest.spec.count
                if subrequest.spec.allocation_mode != "All" and any(not c.uses[0].whole for c in free):
                    continue
                all_whole = all(candidate.uses[0].whole for candidate in free)
                saw_all = subrequest.interface is None or len(free) <= len(self._requests)
                if len(alternatives) == 1 and all_whole and saw_all and not subrequest.spec.admin_access:
                    # Earlier requests that can use only these devices compete for them, so their counts add up.
                    device_ids = frozenset(candidate.uses[0].id for candidate in free)
                    exclusive.append((device_ids, needed))
                    needed = sum(count for other_ids, count in exclusive if other_ids <= device_ids)
                if len(free) < needed:
                    failures.append(self._explain_failure(subrequest, needed, len(free)))
            if len(failures) == len(alternatives):
                return failures[-1]
        return None

    def _free_candidates(self, subrequest: SubRequest) -> tuple[list[DeviceCandidate], int]:
        """Returns the free candidates, and how many match at all. It reads no more links than the pod could need."""
        free = []
        matching = 0
        for candidate in candidates(self._state, subrequest, self._row):
            matching += 1
            if candidate.failure and subrequest.spec.allocation_mode == "All":
                raise self._invalid_device(subrequest, candidate.published, candidate.failure.problem)
            if self._is_free(subrequest, candidate) and (candidate.failure or not candidate.taint):
                free.append(candidate)
                if subrequest.interface and len(free) > len(self._requests):
                    break
        return free, matching

    def _explain_failure(self, subrequest: SubRequest, needed: int, free: int) -> AllocationFailure:
        """Returns why a sub-request has too few free devices."""
        matching = list(candidates(self._state, subrequest, self._row))
        tolerated = [candidate for candidate in matching if not candidate.taint]
        resolvable = not matching or any(candidate.published.node for candidate in matching)
        interface = subrequest.interface

        if (matching and not tolerated) or (not interface and len(tolerated) < needed <= len(matching)):
            taint = next(candidate.taint for candidate in matching if candidate.taint)
            shortage = Shortage(ReasonCode.DEVICE_TAINT, nodes=1, needed=needed, free=free, what=str(taint))
            return AllocationFailure(shortage, resolvable)
        if not interface:
            what = subrequest.label
            shortage = Shortage(ReasonCode.INSUFFICIENT_DEVICES, nodes=1, needed=needed, free=free, what=what)
            return AllocationFailure(shortage, resolvable)
        if not tolerated:
            found = links_on(self._state, self._node, interface)
            if isinstance(found, Shortage):
                return AllocationFailure(found)
            for link in found:
                if obstacle := obstacle_on(self._state, subrequest, link):
                    return AllocationFailure(obstacle)
            what = _describe_link(subrequest, interface)
            return AllocationFailure(Shortage(ReasonCode.NO_PARENT, nodes=1, needed=needed, free=0, what=what))
        return AllocationFailure(self._link_shortage(subrequest, interface, tolerated, needed, free))

    def _link_shortage(
        self, subrequest: SubRequest, interface: Interface, matching: list[DeviceCandidate], needed: int, free: int
    ) -> Shortage:
        """Returns what the matching links lack: a NIC that can be shared, a free VLAN id, or bandwidth."""
        usage = self._state.usage
        parents = ", ".join(dict.fromkeys(candidate.link.parent for candidate in matching if candidate.link))
        # A link's last use is that of its NIC.
        sharable = [c for c in matching if usage.allows(c.uses[-1]._replace(amounts=()), c.published.device)]
        if not sharable:
            return Shortage(ReasonCode.PARENT_TAKEN, nodes=1, needed=needed, free=free, what=parents)
        if any(usage.allows(c.uses[-1], c.published.device) for c in sharable):
            if interface.plugin == "vlan":
                return Shortage(ReasonCode.VLAN_TAKEN, nodes=1, needed=needed, free=free, what=wanted(interface))
            if (link := sharable[0].link) and link.shared_vlan:
                what = f"VLAN {link.shared_vlan} on {link.trunk}"
                return Shortage(ReasonCode.VLAN_TAKEN, nodes=1, needed=needed, free=free, what=what)
            return Shortage(ReasonCode.PARENT_TAKEN, nodes=1, needed=needed, free=free, what=parents)
        spare_nanos = max(
            c.published.device.capacity[BANDWIDTH].value.nanos - usage.consumed(c.uses[-1].id, BANDWIDTH)
            for c in sharable
        )
        return Shortage(
            ReasonCode.INSUFFICIENT_BANDWIDTH,
            nodes=1,
            needed=subrequest.bandwidth,
            free=spare_nanos // NANO,
            what=parents,
        )

    def _allocate_request(self, index: int) -> bool:
        """Allocates the request at `index` and all later ones. Returns whether the search is over."""
        if index == len(self._requests):
            return self._finish()
        for subrequest in self._requests[index]:
            if subrequest.spec.allocation_mode == "All":
                if self._allocate_all(index, subrequest):
                    return True
            elif self._allocate_exact_count(index, subrequest, subrequest.spec.count, 0):
                return True
        return False

    def _allocate_exact_count(self, index: int, subrequest: SubRequest, missing: int, start: int) -> bool:
        """Picks `missing` more devices from position `start` on, then goes on to the next request.

        Devices are tried in rising order only, so that no set is tried in each of its permutations.
        """
        if not missing:
            return self._allocate_request(index + 1)
        remaining = itertools.islice(enumerate(candidates(self._state, subrequest, self._row)), start, None)
        for position, candidate in remaining:
            if self._is_usable(subrequest, candidate) and self._meets_constraints(subrequest, candidate.published):
                with self._picked(subrequest, candidate):
                    reusable = not candidate.uses[0].whole and not subrequest.spec.admin_access
                    if self._allocate_exact_count(
                        index, subrequest, missing - 1, position if reusable else position + 1
                    ):
                        return True
        return False

    def _allocate_all(self, index: int, subrequest: SubRequest) -> bool:
        matching = list(candidates(self._state, subrequest, self._row))
        if len(matching) > MAX_RESULTS and len(self._requests[index]) == 1:
            raise PodRejected.invalid(
                f"{subrequest.label}: {len(matching)} devices match, and a claim can hold {MAX_RESULTS}"
            )
        with contextlib.ExitStack() as picked:
            for candidate in matching:
                if not self._is_usable(subrequest, candidate):
                    return False
                if not self._meets_constraints(subrequest, candidate.published):
                    raise self._invalid_device(
                        subrequest, candidate.published, "the request is for all devices, but a constraint bars it"
                    )
                picked.enter_context(self._picked(subrequest, candidate))
            return bool(matching) and self._allocate_request(index + 1)

    def _is_usable(self, subrequest: SubRequest, candidate: DeviceCandidate) -> bool:
        """Returns whether the device can be picked. Each free device that it looks at costs one step."""
        if not self._is_free(subrequest, candidate):
            return False
        self.steps += 1
        self._state.budget.check()
        if self.steps > self._budget:
            raise _OutOfSteps
        published = candidate.published
        if candidate.failure:
            raise self._invalid_device(subrequest, published, candidate.failure.problem)
        if published.device.consumes_counters:
            pool = self._state.inventory.pools[published.id.driver, published.id.pool]
            if not self._state.usage.counters_allow(published, pool):
                return False
        return not candidate.taint

    def _meets_constraints(self, subrequest: SubRequest, published: PublishedDevice) -> bool:
        for number, constraint in subrequest.constraints:
            values = _values(published, constraint)
            earlier = self._constraint_values.get((subrequest.claim.entry, number), [])
            if not (values.intersection(*earlier) if constraint.match_attribute else values):
                return False
            if constraint.distinct_attribute and not all(map(values.isdisjoint, earlier)):
                return False
        return True

    @contextlib.contextmanager
    def _picked(self, subrequest: SubRequest, candidate: DeviceCandidate) -> Iterator[None]:
        """Counts the device as picked for the duration of the block."""
        value_lists = []
        for number, constraint in subrequest.constraints:
            value_lists.append(self._constraint_values.setdefault((subrequest.claim.entry, number), []))
            value_lists[-1].append(_values(candidate.published, constraint))
        uses = () if subrequest.spec.admin_access else candidate.uses
        self._state.usage.apply(uses, +1)
        self._picks.append(DeviceChoice(subrequest, candidate))
        try:
            yield
        finally:
            self._picks.pop()
            self._state.usage.apply(uses, -1)
            for values in value_lists:
                values.pop()

    def _finish(self) -> bool:
        """Picks addresses for the chosen devices and records the outcome. Returns whether the search is over."""
        owners = [(pick.subrequest, need) for pick in self._picks for need in pick.subrequest.needs]
        needs = [need for _, need in owners]
        cluster = self._state.name
        if self._reach and needs == self._reach.needs:
            picked = self._reach.pick(self._row)
        else:
            picked = address_choice.pick(needs, lambda subnet: subnet.reaches_node(cluster, self._node))
        if isinstance(picked, Shortage):
            anywhere = address_choice.pick(needs, lambda _: True)
            self._outcome = AllocationFailure(picked, resolvable=not isinstance(anywhere, Shortage))
            # Only another sub-request could help: other devices would need the same addresses.
            return all(len(alternatives) == 1 for alternatives in self._requests)
        addresses = tuple((subrequest, choice) for (subrequest, _), choice in zip(owners, picked, strict=True))
        subnet_results = {
            (subrequest.claim.entry, choice.need.request, subrequest.name, choice.source.subnet.name)
            for subrequest, choice in addresses
            if choice.source.subnet
        }
        results = Counter([pick.subrequest.claim.entry for pick in self._picks] + [key[0] for key in subnet_results])
        if max(results.values(), default=0) > MAX_RESULTS:
            if any(len(alternatives) > 1 for alternatives in self._requests):
                return False
            raise PodRejected.invalid(f"a claim needs {max(results.values())} results, and can hold {MAX_RESULTS}")
        for subrequest, candidate in self._picks:
            if candidate.published.device.takes_node_resources:
                raise self._invalid_device(subrequest, candidate.published, "nodeAllocatableResources is not supported")
        self._outcome = Solution(tuple(self._picks), addresses)
        return True

    def _invalid_device(self, subrequest: SubRequest, published: PublishedDevice, problem: str) -> PodRejected:
        return PodRejected.invalid(f"{subrequest.label}, device {'/'.join(published.id)}: {problem}")


def _describe_link(subrequest: SubRequest, interface: Interface) -> str:
    text = wanted(interface)
    if subrequest.bandwidth:
        text += f" with {subrequest.bandwidth} bit/s"
    if subrequest.selectors:
        text += f" that request {subrequest.name!r} selects"
    if any(len(ids) > 1 for ids in subrequest.barred_vlans.values()):  # the default VLAN alone is not worth a mention
        text += " and that no other namespace has" if subrequest.selectors else " that no other namespace has"
    return text


def _values(published: PublishedDevice, constraint: Constraint) -> frozenset[object]:
    """Returns what the device has for the constraint's attribute, which may be a list."""
    name = constraint.match_attribute or constraint.distinct_attribute or ""
    domain, _, bare = name.rpartition("/")
    attributes = published.device.attributes
    attribute = attributes.get(name) or (attributes.get(bare) if domain == published.id.driver else None)
    return attribute.members if attribute else frozenset()
