"""Finds the workloads and bare pods that have to share a cluster.

An agent sees only its own pods. So a required affinity, anti-affinity or spread holds across the fleet only if the
pods that it concerns are in one cluster. A shared claim and a `together` application tie pods in the same way.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from moorline_model import names
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference, application_of
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.codec import encode
from moorline_model.k8s.meta import Key, LabelSelector
from moorline_model.k8s.pods import Pod, PodAffinityTerm, Spread
from moorline_scheduling.fleet.spread import ClusterSpread, SkewRule

_HOSTNAME = "kubernetes.io/hostname"
_ANYWHERE = ""


class PodClass:
    """What ties a pod to others. Pods that are equal in all of it have equal classes."""

    def __init__(self, pod: Pod, application: str | None = None) -> None:
        """A workload's pods belong to the workload's application, and a bare pod to the one in its own labels."""
        spec = pod.spec
        self.namespace = pod.namespace
        self.labels = pod.metadata.labels
        self.application = application_of(self.labels) if application is None else application
        self.attracted = spec.affinity.pod_affinity.required
        # Two clusters have no node in common.
        self.repelled = [term for term in spec.affinity.pod_anti_affinity.required if term.topology_key != _HOSTNAME]
        self.spread = [rule for rule in spec.topology_spread_constraints if rule.when_unsatisfiable == "DoNotSchedule"]
        volumes = (volume.persistent_volume_claim for volume in spec.volumes)
        self.claims = [Reference(objects.VOLUME_CLAIM, pod.namespace, one.claim_name) for one in volumes if one]
        named = (entry.resource_claim_name for entry in spec.resource_claims if entry.name != names.NETWORKS_ENTRY)
        self.claims += [Reference(objects.CLAIM, pod.namespace, name) for name in named if name]
        self.has_rules = bool(self.attracted or self.repelled or self.spread)
        rules = self.attracted, self.repelled, self.spread
        self.key = encode((self.namespace, self.labels, self.application, self.claims, rules))

    @property
    def other_namespaces(self) -> bool:
        """Whether a term may select pods outside the pod's own namespace."""
        terms = (*self.attracted, *self.repelled)
        return any(term.namespace_selector or set(term.namespaces) - {self.namespace} for term in terms)

    def selects(self, rule: PodAffinityTerm | Spread, other: "PodClass") -> bool:
        """Returns whether one of its rules selects the other's pods. A namespaceSelector is taken to select all."""
        namespaces = rule.namespaces if isinstance(rule, PodAffinityTerm) else ()
        is_wide = isinstance(rule, PodAffinityTerm) and rule.namespace_selector is not None
        if not (is_wide or other.namespace in (namespaces or (self.namespace,))):
            return False
        equal = {key: self.labels[key] for key in rule.match_label_keys if key in self.labels}
        different = rule.mismatch_label_keys if isinstance(rule, PodAffinityTerm) else ()
        if any(key in self.labels and other.labels.get(key) == self.labels[key] for key in different):
            return False
        selectors = rule.label_selector, LabelSelector(equal)
        return all(selector is not None and selector.matches(other.labels) for selector in selectors)

    def must_see(self, other: "PodClass") -> bool:
        """Returns whether its agent has to see all of the other's pods to keep an anti-affinity or a spread."""
        rules: list[PodAffinityTerm | Spread] = [*self.repelled, *self.spread]
        return any(rule.topology_key != names.CLUSTER_LABEL and self.selects(rule, other) for rule in rules)

    def seeks(self, other: "PodClass") -> bool:
        return any(self.selects(term, other) for term in self.attracted)

    def repels_from_cluster(self, other: "PodClass") -> bool:
        return any(term.topology_key == names.CLUSTER_LABEL and self.selects(term, other) for term in self.repelled)


@dataclass(eq=False)
class _Holders:
    """Who has pods of one class."""

    pod_class: PodClass
    workloads: set[Reference] = field(default_factory=set)
    pods: Counter[str] = field(default_factory=Counter)
    """The bare pods, by cluster."""


class Ties:
    """An index of the fleet's workloads, bare pods and Services. A workload placed as `each` is tied to nothing."""

    def __init__(self) -> None:
        self.workloads: dict[Reference, WorkloadSpec] = {}
        self.targets: dict[Reference, Mapping[str, int]] = {}
        """By workload, its replicas in each of its clusters."""
        self._classes: dict[Reference, PodClass] = {}
        self._holders: dict[bytes, _Holders] = {}
        self._index: dict[Hashable, set[_Holders]] = {}
        self._members: dict[Key, set[Reference]] = {}
        """By namespace and application, the workloads that are not placed on their own."""
        self._asking_together: Counter[Key] = Counter()
        self._services: dict[str, dict[str, tuple[str, dict[str, str]]]] = {}
        """By namespace and name, each Service's application and selector."""

    def put_workload(self, workload: WorkloadSpec, targets: Mapping[str, int]) -> None:
        reference = workload.reference
        self.remove_workload(reference)
        if workload.placement == "each":
            return
        self.workloads[reference] = workload
        self.targets[reference] = targets
        self._classes[reference] = pod_class = PodClass(workload.pod, workload.application)
        self._holders_of(pod_class).workloads.add(reference)
        application = reference.namespace, workload.application
        if workload.placement != "divided":
            self._members.setdefault(application, set()).add(reference)
            self._asking_together[application] += workload.placement == "together"

    def remove_workload(self, reference: Reference) -> None:
        if (workload := self.workloads.pop(reference, None)) is None:
            return
        del self.targets[reference]
        holders = self._holders[self._classes.pop(reference).key]
        holders.workloads.remove(reference)
        self._drop_if_empty(holders)
        application = reference.namespace, workload.application
        if workload.placement != "divided":
            self._members[application].remove(reference)
            self._asking_together[application] -= workload.placement == "together"
            if not self._members[application]:
                del self._members[application], self._asking_together[application]

    def count_pod(self, pod_class: PodClass, cluster: str, sign: int) -> None:
        """Adds a bare pod to a cluster if `sign` is 1, and removes it if that is -1."""
        holders = self._holders_of(pod_class)
        holders.pods[cluster] += sign
        if not holders.pods[cluster]:
            del holders.pods[cluster]
            self._drop_if_empty(holders)

    def put_service(self, key: Key, labels: Mapping[str, str], selector: dict[str, str]) -> None:
        self._services.setdefault(key[0], {})[key[1]] = application_of(labels), selector

    def remove_service(self, key: Key) -> None:
        services = self._services.get(key[0], {})
        if services.pop(key[1], None) and not services:
            del self._services[key[0]]

    def is_together(self, namespace: str, application: str) -> bool:
        """Returns whether the application has asked to be in one cluster, or has a Service or pods that one selects."""
        if self._asking_together[namespace, application]:
            return True
        if not (services := self._services.get(namespace, {}).values()):
            return False
        if any(owner == application for owner, _ in services):
            return True
        members = self._index.get(("application", namespace, application), ())
        labels = [holders.pod_class.labels.items() for holders in members]
        return any(selector and selector.items() <= own for _, selector in services for own in labels)

    def placement_of(self, workload: WorkloadSpec) -> str:
        is_together = self.is_together(workload.reference.namespace, workload.application)
        return workload.placement or ("together" if is_together else "divided")

    def members_of(self, namespace: str, application: str) -> set[Reference]:
        """Returns the application's workloads if it is placed together, and none if it is not."""
        return self._members.get((namespace, application), set()) if self.is_together(namespace, application) else set()

    def tied_to(self, reference: Reference) -> tuple[set[Reference], set[str]]:
        """Returns the workloads that a rule or a claim ties to this one, and the clusters of such bare pods.

        The workload itself is among the former if one of its rules selects its own pods.
        """
        related = [holders for holders, _ in self._related(self._classes[reference])]
        workloads = {other for holders in related for other in holders.workloads}
        return workloads, {cluster for holders in related for cluster in holders.pods}

    def homes_for(self, pod_class: PodClass) -> tuple[set[str], bool]:
        """Returns the clusters of what a bare pod is tied to, and whether any one of several would do."""
        related = list(self._related(pod_class))
        homes = {cluster for holders, _ in related for cluster in self._count(holders)}
        return homes, not any(is_strict for _, is_strict in related)

    def home_of_application(self, pod_class: PodClass) -> set[str]:
        """Returns where the `together` application of a bare pod runs."""
        if not self.is_together(pod_class.namespace, pod_class.application):
            return set()
        members = self._members.get((pod_class.namespace, pod_class.application), ())
        of_workloads = {cluster for member in members for cluster in self.targets[member]}
        classes = self._index.get(("application", pod_class.namespace, pod_class.application), ())
        return of_workloads or {cluster for holders in classes for cluster in holders.pods}

    def is_free(self, pod_class: PodClass) -> bool:
        """Returns whether nothing in the fleet could bear on a bare pod's cluster, which is quick to tell."""
        ruled = ("rules", pod_class.namespace) in self._index or ("rules", _ANYWHERE) in self._index
        has_application = pod_class.namespace in self._services or any(self._asking_together.values())
        return not (pod_class.has_rules or pod_class.claims or ruled or has_application)

    def spread_of(self, pod_class: PodClass) -> ClusterSpread | None:
        """Returns the rules on the pod that name the cluster as their topology, if there are any."""
        own = [rule for rule in pod_class.spread if rule.topology_key == names.CLUSTER_LABEL]
        repels = any(term.topology_key == names.CLUSTER_LABEL for term in pod_class.repelled)
        others = self._candidates(pod_class)
        repelling = self._total(
            one
            for one in others
            if pod_class.repels_from_cluster(one.pod_class) or one.pod_class.repels_from_cluster(pod_class)
        )
        rules = [
            SkewRule(
                max_skew=rule.max_skew,
                min_domains=rule.min_domains,
                peers=self._total(holders for holders in others if pod_class.selects(rule, holders.pod_class)),
                selects_itself=pod_class.selects(rule, pod_class),
            )
            for rule in own
        ]
        if not (rules or repels or repelling):
            return None
        return ClusterSpread(rules, repelling, pod_class.repels_from_cluster(pod_class))

    def class_of(self, reference: Reference) -> PodClass:
        return self._classes[reference]

    def _related(self, pod_class: PodClass) -> Iterator[tuple[_Holders, bool]]:
        """Yields those that are tied to the class, each with whether all of their pods have to be in its cluster."""
        for claim in pod_class.claims:
            yield from ((holders, True) for holders in self._index.get(claim, ()))
        for holders in self._candidates(pod_class):
            other = holders.pod_class
            if pod_class.must_see(other) or other.must_see(pod_class):
                yield holders, True
            elif pod_class.seeks(other) or other.seeks(pod_class):
                yield holders, False

    def _candidates(self, pod_class: PodClass) -> Iterable[_Holders]:
        """Returns those that one of the class's rules may select, or whose rules may select it."""
        if pod_class.other_namespaces:
            return self._holders.values()
        nearby = "namespace" if pod_class.has_rules else "rules", pod_class.namespace
        return {*self._index.get(nearby, ()), *self._index.get(("rules", _ANYWHERE), ())}

    def _count(self, holders: _Holders) -> Counter[str]:
        counts = Counter(holders.pods)
        for reference in holders.workloads:
            counts.update(self.targets[reference])
        return counts

    def _total(self, several: Iterable[_Holders]) -> Counter[str]:
        return sum(map(self._count, several), Counter())

    def _holders_of(self, pod_class: PodClass) -> _Holders:
        if pod_class.key not in self._holders:
            holders = self._holders[pod_class.key] = _Holders(pod_class)
            for subject in _subjects(pod_class):
                self._index.setdefault(subject, set()).add(holders)
        return self._holders[pod_class.key]

    def _drop_if_empty(self, holders: _Holders) -> None:
        if holders.workloads or holders.pods:
            return
        del self._holders[holders.pod_class.key]
        for subject in _subjects(holders.pod_class):
            self._index[subject].remove(holders)
            if not self._index[subject]:
                del self._index[subject]


def _subjects(pod_class: PodClass) -> set[Hashable]:
    namespace = pod_class.namespace
    subjects: set[Hashable] = {("namespace", namespace), ("application", namespace, pod_class.application)}
    if pod_class.has_rules:
        subjects.add(("rules", _ANYWHERE if pod_class.other_namespaces else namespace))
    return subjects.union(pod_class.claims)
