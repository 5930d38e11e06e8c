"""Polaris's rules for edge nodes, under its labels: distance from a target location, and battery."""

import math
from collections.abc import Iterator

import numpy as np

from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.names import GEO_LOCATION, POLARIS
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Floats
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, Rejection, Score, rejection

_EARTH_RADIUS_KM = 6371.0
_DEFAULT_DISTANCE_KM = 10.0
_BATTERY = {"battery.min-level": "battery.level", "battery.min-capacity-mah": "battery.capacity-mah"}
"""From a pod's setting to the node label that it sets a minimum for."""


def _number(text: str) -> float:
    """Parses a number. Anything that is not finite becomes NaN, so that every comparison with it fails."""
    try:
        return number if math.isfinite(number := float(text)) and "_" not in text else math.nan
    except ValueError:
        return math.nan


def _location(text: str) -> tuple[float, float] | None:
    """Parses LAT_LON in degrees into radians. Returns None if the text is not a location."""
    north, _, east = text.partition("_")
    latitude, longitude = _number(north), _number(east)
    return (math.radians(latitude), math.radians(longitude)) if abs(latitude) <= 90 and abs(longitude) <= 180 else None


def _setting(cycle: CycleState, name: str) -> str | None:
    """Returns the pod's label, or else its annotation, since a label cannot hold a negative latitude."""
    metadata = cycle.pod.metadata
    return metadata.labels.get(POLARIS + name, metadata.annotations.get(POLARIS + name))


def _limit(cycle: CycleState, name: str) -> float | None:
    text = _setting(cycle, name)
    if text is not None and not _number(text) >= 0:
        raise PodRejected.invalid(f"{POLARIS}{name} is {text!r}, not a number from 0 up")
    return None if text is None else _number(text)


def _distances(cycle: CycleState) -> tuple[Floats, float] | None:
    """Returns each node's distance from the pod's target, and the limit, in km. None if the pod has no target.

    A node without a location is infinitely far away.
    """
    text = _setting(cycle, "geo-location.target-location")
    if text is None:
        return None
    if (target := _location(text)) is None:
        raise PodRejected.invalid(f"{POLARIS}geo-location.target-location is {text!r}, not LAT_LON as in 48.2_16.37")

    def distance(node: Node) -> float:
        metadata = node.metadata
        here = _location(metadata.labels.get(GEO_LOCATION, metadata.annotations.get(GEO_LOCATION, "")))
        if here is None:
            return math.inf
        north, east = (math.sin((a - b) / 2) ** 2 for a, b in zip(here, target, strict=True))
        haversine = north + math.cos(here[0]) * math.cos(target[0]) * east
        return 2 * _EARTH_RADIUS_KM * math.asin(min(1, math.sqrt(haversine)))

    limit = _limit(cycle, "geo-location.max-distance-km")
    column = cycle.state.table.column(("distance", target), distance, np.float64)
    return column, _DEFAULT_DISTANCE_KM if limit is None else limit


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    if found := _distances(cycle):
        distances, limit = found
        yield rejection(distances > limit, ReasonCode.TOO_FAR, f"{limit:g}")
    minimums = {POLARIS + label: n for name, label in _BATTERY.items() if (n := _limit(cycle, name)) is not None}

    def too_weak(node: Node) -> bool:
        labels = node.metadata.labels
        return any(label in labels and not _number(labels[label]) >= least for label, least in minimums.items())

    if minimums:
        yield rejection(cycle.nodes_where("battery", minimums, too_weak), ReasonCode.BATTERY)


def _nearness(cycle: CycleState) -> Floats | float:
    if (found := _distances(cycle)) is None:
        return 0
    distances, limit = found
    return 1 - np.minimum(distances / max(limit, 1e-9), 1)


def _has_settings(pod: Pod) -> bool:
    return any(key.startswith(POLARIS) for key in (*pod.metadata.labels, *pod.metadata.annotations))


PLUGIN = Plugin(
    name="Edge",
    node_filter=_filter,
    scores=(Score("nearness", _nearness, weight=2, is_asked_for=_has_settings),),
    wakes_on={ReasonCode.TOO_FAR: {ClusterEvent.NODE_CHANGED}, ReasonCode.BATTERY: {ClusterEvent.NODE_CHANGED}},
)
