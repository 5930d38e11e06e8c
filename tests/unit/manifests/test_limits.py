"""Past a stated limit the refusal is clear, and comes under a cap on memory and CPU time."""

import json
import resource
import sys

import pytest

from moorline_manifests.yaml.files import MAX_BYTES
from tests.support import objects as o
from tests.support.fleet import moorline

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
pytestmark = pytest.mark.processes
MOST_BYTES, MOST_CPU_SECONDS = 400 << 20, 15
COSTLY = "cel.bind(a, 'xxxxxxxxxxxxxxxx', " + "cel.bind(a, a+a+a+a+a+a+a+a, " * 11 + "a.size() > 0" + ")" * 12
LOOPS = "".join(f"{[1] * 100}.all(v{n}, " for n in range(5)) + "true" + ")" * 5


def selecting(expression):
    return o.as_yaml(o.device_class(), o.claim("c", {"requests": [o.want("r", expression)]}))


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))

    return moorline(*arguments, preexec_fn=cap)


def test_check_names_every_limit_that_is_passed(tmp_path):
    cases = {
        "yaml-depth": ("a: " + "[" * 500_000, "nested deeper than 100 levels"),
        "json-depth": ('{"a":' * 500_000, "nested deeper than 100 levels"),
        "block-depth": ("- " * 500_000, "nested deeper than 100 levels"),
        "alias-depth": ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "100 levels"),
        "alias-values": (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 30}]\n" for n in range(9)),
            "aliases expand past 2,000,000 values",
        ),
        "alias-bytes": (f"a: &a {'x' * 1_000_000}\nb: [{'*a, ' * 100_000}]", "or 64 MiB"),
        "cel-work": (selecting(COSTLY), "too costly"),
        "cel-steps": (selecting(LOOPS).replace("name: c", "name: d"), "budget"),
        "cel-length": (selecting("true && " * 2000 + "true").replace("name: c", "name: e"), "longer than 10240"),
        "cel-depth": (selecting("(" * 4000 + "true" + ")" * 4000).replace("name: c", "name: f"), "does not compile"),
        "pod-size": (json.dumps(o.pod("p", annotations={"a": "x" * 2_000_000})), "the hub takes 256 KiB"),
        "long-value": (json.dumps(o.subnet("s", "x" * 2_000_000)), "it needs a prefix length"),
        "blank-lines": (" \n" * 200_000 + "]", "not valid YAML"),
        "size": ("", "larger than 512 MiB"),
    }
    for name, (text, _) in cases.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    with (tmp_path / "size.yaml").open("w") as sparse:
        sparse.truncate(MAX_BYTES + 1)
    result = capped("check", "-f", tmp_path)
    assert (result.returncode, result.stdout) == (2, ""), result.stderr[-2000:]
    told = {line.partition(f"{tmp_path}/")[2].partition(".")[0]: line for line in result.stderr.splitlines()}
    assert [told.get(name, name) for name, (_, words) in cases.items() if words not in told.get(name, "")] == []
    assert max(map(len, told.values())) < 1000


@pytest.mark.parametrize(
    ("command", "objects", "message"),
    [
        (["plan"], [o.workload("Deployment", f"d{n}", replicas=200_000) for n in range(50)], "past 10,000,000 values"),
        (
            ["apply", "--nats", "nats://127.0.0.1:1"],  # it must not get as far as connecting
            [o.pod("small"), o.pod("large", annotations={"a": "x" * 2_000_000})],
            ":12: Pod large: it has 1,954 KiB as JSON, and the hub takes 256 KiB",
        ),
    ],
    ids=["replicas", "pod-size"],
)
def test_nothing_is_begun_past_a_limit(tmp_path, command, objects, message):
    (tmp_path / "f.yaml").write_text(o.as_yaml(objects))
    result = capped(*command, "-f", tmp_path)
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr, result.stderr[-2000:]
