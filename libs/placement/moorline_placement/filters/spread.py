"""Topology spread: no domain may get more than `maxSkew` pods ahead of the emptiest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from moorline_model.meta import LabelSelector
from moorline_model.pods import Spread
from moorline_placement.filters import node_affinity, taints
from moorline_placement.filters.base import Question, Rejection, rejection
from moorline_placement.table import Integers, Mask


class Census(NamedTuple):
    constraint: Spread
    counted: Mask
    """The nodes that form domains."""
    peers: Integers
    """For each node, the matching pods in its domain."""
    itself: bool


def censuses(question: Question, when_unsatisfiable: str) -> Iterator[Census]:
    table, labels = question.state.table, question.newcomer.labels
    constraints = [
        c for c in question.pod.spec.topology_spread_constraints if c.when_unsatisfiable == when_unsatisfiable
    ]
    labelled = table.live
    for constraint in constraints:
        labelled = labelled & (table.domains(constraint.topology_key) > 0)
    for constraint in constraints:
        counted = labelled
        if constraint.node_affinity_policy == "Honor":
            counted = counted & node_affinity.selected(question)
        if constraint.node_taints_policy == "Honor":
            counted = counted & ~taints.tainted(question)
        selector = constraint.label_selector
        same = LabelSelector({key: labels[key] for key in constraint.match_label_keys if key in labels})
        # Kubernetes counts no pod for an empty selector, although the newcomer matches it.
        counts_pods = selector is not None and not selector == same == LabelSelector()
        pods = question.per_node(
            other
            for other in (question.state.residents.in_namespace(question.pod.namespace) if counts_pods else ())
            if not other.leaving and selector and selector.matches(other.labels) and same.matches(other.labels)
        )
        peers = question.per_domain(constraint.topology_key, pods * counted)
        yield Census(constraint, counted, peers, selector is not None and selector.matches(labels))


def check(question: Question) -> Iterator[Rejection]:
    for constraint, counted, peers, itself in censuses(question, "DoNotSchedule"):
        domains = question.state.table.domains(constraint.topology_key)
        least = int(peers[counted].min()) if len(np.unique(domains[counted])) >= constraint.min_domains else 0
        uneven = peers + itself - least > constraint.max_skew
        yield rejection((domains == 0) | uneven, "topology-spread", constraint.topology_key)
