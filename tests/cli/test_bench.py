"""`make bench-quick`: every benchmark runs, at a tiny size, and its checks hold."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.programs import ROOT, require


@pytest.mark.timeout(600)
def test_the_quick_benchmark_writes_its_figures_and_plot(tmp_path):
    require("nats-server", "etcd", "kube-apiserver", "kube-scheduler")
    result = subprocess.run(
        [sys.executable, "-m", "bench", "--quick", "--output", tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    sections = json.loads((tmp_path / "results.json").read_text())["sections"]
    assert list(sections) == [
        "subnets",
        "growth",
        "parked",
        "fleet",
        "deployments",
        "applications",
        "footprint",
        "cluster",
        "preemption",
        "multus",
        "scaling",
        "addresses",
        "history",
        *([] if os.geteuid() else ["kubelet"]),
    ]
    assert all(sections.values())
    (fill,) = (each for each in sections["fleet"] if each["name"] == "exact fill")
    assert fill["value"] == fill["target"] and "exact fill" in result.stdout
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
