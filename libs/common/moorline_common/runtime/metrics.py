"""Prometheus histograms with the project's buckets."""

from prometheus_client import Histogram

_BUCKETS = (
    0.0001,
    0.00025,
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    60,
    300,
)


def timing(name: str, description: str, *labels: str) -> Histogram:
    return Histogram(f"moorline_{name}_seconds", description, labels, buckets=_BUCKETS)
