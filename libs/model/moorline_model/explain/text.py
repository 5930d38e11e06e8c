"""Puts an explanation and its conclusion into English, for display."""

from collections.abc import Iterator, Sequence

from moorline_model.explain.findings import ClusterVerdict, Explanation, Obstacle, Occupant, Scarcity
from moorline_model.explain.situation import Cause, Conclusion
from moorline_model.reasons.text import summary

_SETTLED = {"placed": "is placed on", "succeeded": "succeeded on", "failed": "failed on", "deleting": "is leaving"}
_HEADLINES = {
    Cause.COMMITTING: "is being committed to cluster {cluster}",
    Cause.GRANT_PENDING: "has a node, and waits for the ipam service",
    Cause.UNDECLARED: "asks for something that is not declared",
    Cause.HUB_RECOVERING: "waits while the hub is recovering, for {silent}",
    Cause.ADDRESSES_WITHHELD: "waits for addresses that depend on {silent}",
    Cause.NODE_COMING: "waits for a new node, which cluster {cluster} is adding for it",
    Cause.HELD_BACK: "is held back",
    Cause.AWAITING_VICTIMS: "has a node, and other pods are making room for it",
    Cause.AWAITING_BINDING: "has a node, and holds its room and networks there",
    Cause.OLDER_REVISION: "waits for an older revision",
    Cause.NO_NEIGHBOURS: "waits for the pods that it must be near",
    Cause.NO_ROOM: "has no room for now",
    Cause.NEVER_FITS: "can never fit the fleet as it is, even if it were empty",
}


def headline(conclusion: Conclusion, explanation: Explanation) -> str:
    """Returns the one sentence with which `explain` begins."""
    pod = explanation.pod
    why = f": {summary(conclusion.shortages)}" if conclusion.shortages else ""
    return f"Pod {pod.namespace}/{pod.name} {_predicate(conclusion, explanation).removesuffix('.')}{why}."


def _predicate(conclusion: Conclusion, explanation: Explanation) -> str:
    pod = explanation.pod
    verdicts = {verdict.cluster: verdict for verdict in explanation.clusters}
    match conclusion:
        case Conclusion(cause=Cause.SETTLED):
            where = "/".join(filter(None, (pod.cluster, pod.node))) or "the fleet"
            return f"{_SETTLED[pod.state]} {where}" + (f": {pod.reason}" if pod.reason else "")
        case Conclusion(cause=Cause.FITS, cluster=str(cluster)):
            return f"fits on {cluster}/{verdicts[cluster].nodes[0]}, and is about to be placed"
        case Conclusion(cause=Cause.INVALID, cluster=str(cluster)):
            return f"cannot be placed as it is written: {verdicts[cluster].reason}"
        case Conclusion(cause=Cause.CLUSTER_SILENT):
            tried = any(verdict.verdict == "no-fit" and not verdict.is_excluded for verdict in verdicts.values())
            return f"waits for {_silent(conclusion.silent)}" + ("; no other can take it" if tried else "")
    return _HEADLINES[conclusion.cause].format(cluster=conclusion.cluster, silent=_silent(conclusion.silent))


def _silent(clusters: Sequence[str]) -> str:
    if len(clusters) == 1:
        return f"cluster {clusters[0]}, which does not answer"
    return f"clusters {', '.join(clusters)}, which do not answer"


def cluster_lines(verdict: ClusterVerdict, explanation: Explanation) -> Iterator[str]:
    """Yields what one cluster says about the pod."""
    if verdict.verdict == "fits":
        yield f"fits on {', '.join(verdict.nodes)}"
    elif verdict.verdict == "silent":
        yield "does not answer"
    elif verdict.verdict == "invalid":
        yield verdict.reason or "the pod is invalid"
    elif verdict.is_excluded:
        yield "the pod does not allow this cluster"
    else:
        for obstacle in verdict.obstacles:
            yield from _obstacle_lines(obstacle)
        if verdict.lasting and verdict.lasting != verdict.shortages:
            yield f"even if it were empty: {summary(verdict.lasting)}"
        for group in verdict.groups:
            chosen = (explanation.pod.cluster, explanation.growing_group) == (verdict.cluster, group.group)
            yield f"group {group.group}: {'it is adding a node for the pod' if chosen else group.reason}"


def _obstacle_lines(obstacle: Obstacle) -> Iterator[str]:
    line = summary([obstacle.shortage])
    if obstacle.nodes:
        others = obstacle.shortage.nodes - len(obstacle.nodes)
        line += f": {', '.join(obstacle.nodes)}" + (f" and {others} more" if others > 0 else "")
    yield line
    yield from (f"  {_holding(occupant, occupant.node)}" for occupant in obstacle.occupants)


def scarcity_lines(scarcity: Scarcity) -> Iterator[str]:
    """Yields who has the addresses that the pod is short of."""
    yield from (_holding(occupant, f"{occupant.cluster}/{occupant.node}") for occupant in scarcity.occupants)
    others = scarcity.leases - len(scarcity.occupants)
    if scarcity.more:
        yield f"and over {others} more"
    elif others:
        yield f"and {others} more"
    elif not scarcity.occupants:
        yield "no pod in a cluster that answers"


def _holding(occupant: Occupant, where: str) -> str:
    if occupant.kept_by:
        return f"{occupant.owner} in {occupant.cluster}/{occupant.namespace} keeps {occupant.holds}, and has no pod"
    if not occupant.node:
        pod = f"{occupant.namespace}/{occupant.pod}"
        return f"whereabouts in {occupant.cluster} keeps {occupant.holds} for pod {pod}, which does not run"
    ended = ", though it has ended: its node has not confirmed that" if occupant.ended else ""
    owner = f" ({occupant.owner} keeps its addresses)" if occupant.owner else ""
    return f"pod {occupant.namespace}/{occupant.pod} on {where} has {occupant.holds}{owner}{ended}"
