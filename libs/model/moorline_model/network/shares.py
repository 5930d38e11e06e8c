"""Counts of addresses by Subnet and namespace, with which clusters divide a Subnet's `maxPerNamespace`."""

from collections.abc import Callable
from typing import TypeAlias

Counts: TypeAlias = dict[str, dict[str, int]]
"""By Subnet, and then by namespace."""
OTHERS = ""
"""The entry that holds for every namespace which has none of its own."""


def count_of(counts: Counts, subnet: str, namespace: str) -> int:
    by_namespace = counts.get(subnet, {})
    return by_namespace.get(namespace, by_namespace.get(OTHERS, 0))


def compact(by_namespace: dict[str, int]) -> dict[str, int]:
    """Returns one Subnet's counts without the entries that say nothing."""
    usual = by_namespace.get(OTHERS, 0)
    return {name: count for name, count in by_namespace.items() if count != (usual if name != OTHERS else 0)}


def combined(choose: Callable[[list[int]], int], *all_counts: Counts) -> Counts:
    """Returns, for each Subnet and namespace, what `choose` makes of its counts."""
    result = {}
    for subnet in {subnet for counts in all_counts for subnet in counts}:
        namespaces = {namespace for counts in all_counts for namespace in counts.get(subnet, ())}
        chosen = {name: choose([count_of(counts, subnet, name) for counts in all_counts]) for name in namespaces}
        if by_namespace := compact(chosen):
            result[subnet] = by_namespace
    return result
