"""Puts the hub's explanation of a pod into words. Pure."""

from collections.abc import Iterator

from moorline_common.messages import ClusterVerdict, Explanation
from moorline_model.shortages import NoFit

_PLACED = {"placed": "is placed on", "succeeded": "succeeded on", "failed": "failed on", "deleting": "is leaving"}


def sentence(explanation: Explanation) -> str:
    pod = explanation.pod
    name, reason = f"Pod {pod.namespace}/{pod.name}", (pod.reason or "").removesuffix(".")
    if pod.state in _PLACED:
        where = "/".join(filter(None, (pod.cluster, pod.node))) or "the fleet"
        return f"{name} {_PLACED[pod.state]} {where}{f': {reason}' * bool(reason)}."
    if pod.state == "invalid":
        return f"{name} cannot be placed as it is written: {reason}."
    short = NoFit(pod.shortages, bool(pod.more_nodes_help)).summary
    if pod.state == "scaling":
        return f"{name} waits for a node that cluster {pod.cluster} is adding: {short}."
    if not explanation.clusters or not short:
        return f"{name} is pending: {reason}."
    return f"{name} is pending, and more nodes would {'help' if pod.more_nodes_help else 'not help'}: {short}."


def findings(verdict: ClusterVerdict) -> Iterator[str]:
    """One line for each reason."""
    match verdict.verdict:
        case "fits":
            yield f"fits on {', '.join(verdict.nodes)}"
        case "silent":
            yield "does not answer"
        case "invalid":
            yield verdict.reason or "the pod is invalid"
        case "no-fit":
            yield from (NoFit((each,), more_nodes_help=False).summary for each in verdict.shortages)
            yield from (f"{each.group}: {each.reason}" for each in verdict.groups)
