"""The rules whose `topologyKey` is `moorline.dev/cluster`. No agent can check them, since it sees one cluster."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from moorline_model import names
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, blocked


class SkewRule(NamedTuple):
    max_skew: int
    min_domains: int
    peers: Counter[str]
    """By cluster, the pods that the rule selects."""
    selects_itself: bool


class ClusterSpread(NamedTuple):
    """The rules for one kind of pod, with what the fleet already has."""

    rules: Sequence[SkewRule]
    repelling: Counter[str]
    """By cluster, the pods that it must not share one with."""
    repels_itself: bool
    domains: Collection[str] = ()
    """The clusters that the pod could go to."""

    def without(self, leaving: Mapping[str, int]) -> "ClusterSpread":
        """Returns the rules as they are once that many of these pods have left each cluster."""
        gone = Counter(leaving)
        rules = [rule._replace(peers=rule.peers - gone) if rule.selects_itself else rule for rule in self.rules]
        return self._replace(rules=rules, repelling=self.repelling - gone if self.repels_itself else self.repelling)

    def admits(self, cluster: str, added: Mapping[str, int]) -> bool:
        """Returns whether the cluster can have one more such pod, after those that were `added`."""
        return self.objection(cluster, added) is None

    def objection(self, cluster: str, added: Mapping[str, int]) -> Unschedulable | None:
        if self.repelling[cluster] + self.repels_itself * added.get(cluster, 0) > 0:
            return blocked(ReasonCode.POD_ANTI_AFFINITY)
        for max_skew, min_domains, peers, selects_itself in self.rules:
            counts = {name: peers[name] + selects_itself * added.get(name, 0) for name in {*self.domains, cluster}}
            least = min(counts.values()) if len(counts) >= min_domains else 0
            if counts[cluster] + selects_itself - least > max_skew:
                return blocked(ReasonCode.TOPOLOGY_SPREAD, names.CLUSTER_LABEL)
        return None
