"""The numbers of pods that a Deployment, StatefulSet or Job may ask for."""

import pytest

from moorline_cli.commands.check.run import findings_in
from moorline_manifests.findings import InputError
from moorline_model import kinds
from tests.support import objects as o
from tests.support.planning import read


@pytest.mark.parametrize(
    ("kind", "field"),
    [("Job", "completions"), ("Job", "parallelism"), ("Deployment", "replicas"), ("StatefulSet", "replicas")],
)
def test_a_negative_count_is_an_error(kind, field):
    workload = o.workload(kind, "w", **{field: -1})
    (finding,) = findings_in([("f", o.as_yaml(workload))])
    assert (finding.severity, finding.field) == ("error", f"spec.{field}")
    assert "0" in finding.message
    with pytest.raises(InputError, match=field):
        read(workload)


@pytest.mark.parametrize(("completions", "pods"), [(None, 3), (0, 0), (2, 2), (1_000_000, 3)])
def test_completions_cap_a_job_s_pods(completions, pods):
    job = o.workload("Job", "w", parallelism=3, completions=completions)
    assert len(list(read(job).of(kinds.POD))) == pods
