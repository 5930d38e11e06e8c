"""Finds the Deployments whose next rollout would wait for a VLAN or an address that one of their own pods holds."""

from collections.abc import Iterator

from moorline_cli.commands.doctor.results import Check
from moorline_cli.wording import listed
from moorline_kube.rest import RestClient
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_model.network.holdings import wiring_of
from moorline_model.network.rollouts import HOW_TO_ALLOW, held_alone, rollout_warning


async def gather(api: RestClient) -> list[str]:
    """Returns each such Deployment, as `NAMESPACE/NAME`."""
    claims = {claim.key: claim for claim in (await api.list(kinds.CLAIM)).objects}
    replica_sets = {replica_set.key: replica_set for replica_set in (await api.list(kinds.REPLICA_SET)).objects}
    held: dict[Key, str] = {}
    for pod in (await api.list(kinds.POD)).objects:
        replica_set = replica_sets.get((pod.namespace, pod.controller.name)) if pod.controller else None
        own = filter(None, (claims.get((pod.namespace, name)) for name in pod.claim_names))
        interfaces = (wired.interface for claim in own for wired in wiring_of(claim) if wired.interface)
        if replica_set and replica_set.controller and (what := next(held_alone(interfaces), None)):
            held[pod.namespace, replica_set.controller.name] = what
    namespaces = {namespace.name: namespace for namespace in (await api.list(kinds.NAMESPACE)).objects}
    return sorted(
        "/".join(deployment.key)
        for deployment in (await api.list(kinds.DEPLOYMENT)).objects
        if deployment.key in held
        and rollout_warning(deployment, namespaces.get(deployment.namespace), held[deployment.key])
    )


def judge(deployments: list[str]) -> Iterator[Check]:
    if not deployments:
        yield Check("rollouts", "ok", "no Deployment's rollout would wait for a VLAN or fixed address of its own")
        return
    message = (
        f"in a rollout of {listed(deployments)}, a new pod may wait for the VLAN or fixed address of an old one, "
        "which the strategy does not let stop first"
    )
    yield Check("rollouts", "warning", message, f"Set {HOW_TO_ALLOW}, or allow maxUnavailable: 1.")
