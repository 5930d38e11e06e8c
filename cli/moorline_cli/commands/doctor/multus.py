"""Finds the namespaces that use Multus and are not managed, and works out what the label would change for them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorline_cli.commands.doctor.results import Check
from moorline_cli.wording import counted, listed
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.pods import ClaimReference, Pod, PodClaim, PodStatus
from moorline_model.k8s.quantity import Quantity
from moorline_model.multus.managed_pods import (
    asks_for_networks,
    is_managed,
    lacking_resources,
    readable_selections,
    why_left_alone,
)
from moorline_model.network.claim_references import with_references
from moorline_model.reasons.text import clause
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.framework.registry import Registry
from moorline_scheduling.plugins import PLUGINS, pod_affinity, topology_spread
from moorline_scheduling.resolved_pod import ResolvedPod

_MOST_TRIED = 200
"""Of one namespace's pods."""
_ON_EMPTY_NODES = Registry([one for one in PLUGINS if one not in (pod_affinity.PLUGIN, topology_spread.PLUGIN)])


class Forecast(NamedTuple):
    """What would become of one namespace's pods, as each is made anew."""

    namespace: str
    pods: int
    added_resources: tuple[str, ...]
    exceptions: Counter[str]
    """How many would wait or be left alone, by what is said of them."""


class MultusFacts(NamedTuple):
    managed: list[str]
    unmanaged: list[Forecast]


async def gather(api: RestClient) -> MultusFacts:
    """Tries each annotated pod on the cluster's nodes as if those were empty."""
    namespaces = (await api.list(kinds.NAMESPACE)).objects
    managed = sorted(namespace.name for namespace in namespaces if is_managed(namespace))
    if not await api.served(kinds.DEFINITION):
        return MultusFacts(managed, [])
    users: dict[str, list[Pod]] = defaultdict(list)
    for pod in (await api.list(kinds.POD)).objects:
        if asks_for_networks(pod) and not pod.finished and pod.namespace not in managed:
            users[pod.namespace].append(pod)
    state = ClusterState(names.DEFAULT_CLUSTER, runs_containers=True)
    for kind in (*kinds.PLACEMENT_INPUTS, kinds.DEFINITION) if users else ():
        for value in () if kind in (kinds.POD, kinds.CLAIM) else (await api.list(kind)).objects:
            state.put(value)
    return MultusFacts(managed, [_forecast(state, name, pods) for name, pods in sorted(users.items())])


def judge(facts: MultusFacts) -> Iterator[Check]:
    if not facts.unmanaged:
        verb = "is" if len(facts.managed) == 1 else "are"
        managed = f"; {listed(facts.managed)} {verb} managed" if facts.managed else ""
        yield Check("multus", "ok", f"no unmanaged namespace has pods with the Multus annotation{managed}")
    for forecast in facts.unmanaged:
        changes = ["Moorline would schedule their replacements and reserve their networks first"]
        if forecast.added_resources:
            changes.append(f"pods would be given requests for {listed(forecast.added_resources)}")
        changes += (f"{count} would {fate}" for fate, count in forecast.exceptions.most_common(5))
        message = (
            f"namespace {forecast.namespace} is not managed, and has {counted(forecast.pods, 'pod')} with the Multus "
            f"annotation. With the label, {'; '.join(changes)}"
        )
        command = f"`kubectl label namespace {forecast.namespace} {names.MANAGED}=true`"
        remedy = f"Mend that, and then run {command}." if forecast.exceptions else f"To hand it over, run {command}."
        yield Check("multus", "warning", message, remedy)


def _forecast(state: ClusterState, namespace: str, pods: list[Pod]) -> Forecast:
    definitions = state.objects(NetworkAttachmentDefinition)
    added: set[str] = set()
    exceptions: Counter[str] = Counter()
    for pod in pods[:_MOST_TRIED]:
        if reason := why_left_alone(pod):
            exceptions[f"be left alone, since {reason}"] += 1
            continue
        named = (definitions.get(selection.definition) for selection in readable_selections(pod))
        lacking = lacking_resources(pod.spec, filter(None, named), state.table.resources())
        added.update(lacking)
        resolved = state.resolve(_as_admitted(pod, lacking))
        outcome = (
            evaluate(state, resolved, weights={}, registry=_ON_EMPTY_NODES)
            if isinstance(resolved, ResolvedPod)
            else resolved
        )
        if not isinstance(outcome, Feasible):
            exceptions[f"wait, since {clause(outcome)}"] += 1
    return Forecast(namespace, len(pods), tuple(sorted(added)), exceptions)


def _as_admitted(pod: Pod, lacking: Counter[str]) -> Pod:
    """Returns the pod's replacement as the webhook would leave it, without the claims that it names directly."""
    first, *others = pod.spec.containers
    requests = first.resources.requests | {name: Quantity.of(count) for name, count in lacking.items()}
    first = replace(first, resources=replace(first.resources, requests=requests))
    entry = PodClaim(names.NETWORKS_ENTRY, resource_claim_name="networks")
    templated = (one for one in pod.spec.resource_claims if one.resource_claim_template_name)
    spec = replace(pod.spec, containers=(first, *others), node_name="", resource_claims=(*templated, entry))
    references = [ClaimReference(one.name) for one in spec.resource_claims]
    return replace(pod, spec=with_references(spec, references), status=PodStatus())
