"""`moorline check`. The files in faulty/ mark each finding on its line, and no other finding is allowed."""

import json
import re
from pathlib import Path

import pytest
import yaml

from moorline_cli.commands.check.run import findings_in
from moorline_manifests.yaml.parser import parse
from tests.support import objects as o
from tests.support.commands import run
from tests.support.programs import ROOT

FAULTY = sorted(Path(__file__).with_name("faulty").glob("*.yaml"))
FOLDERS = [ROOT / "examples", ROOT / "cli/moorline_cli/demo_files"]


def problems(text):
    return [each for each in findings_in([("f", text)]) if each.severity in ("error", "warning", "unreadable")]


@pytest.mark.parametrize("path", FAULTY, ids=lambda path: path.stem)
def test_every_problem_is_found_once_and_on_its_line(path):
    lines = enumerate(path.read_text().splitlines(), start=1)
    marks = {number: mark.groups() for number, line in lines if (mark := re.search(r"  # (error|warning): (.*)", line))}
    found = problems(path.read_text())
    unmarked = [
        str(each)
        for each in found
        if each.line not in marks or marks[each.line][0] != each.severity or marks[each.line][1] not in each.text
    ]
    assert unmarked == []
    assert [each.line for each in found] == list(marks)


@pytest.mark.parametrize("path", FAULTY, ids=lambda path: path.stem)
@pytest.mark.parametrize("indent", [None, "\t"])
def test_json_gives_the_same_problems(path, indent):
    text = "\n".join(json.dumps(each, indent=indent) for each in parse("f", path.read_text()))
    found, expected = problems(text), problems(path.read_text())
    assert sorted((each.object, each.field) for each in found) == sorted((e.object, e.field) for e in expected)
    for each in (each for each in found if "unknown field" in each.message):
        assert f'"{each.field.rpartition(".")[2]}"' in text.splitlines()[each.line - 1]


@pytest.mark.parametrize(
    "path", [*FOLDERS, *(path for folder in FOLDERS for path in sorted(folder.iterdir()))], ids=lambda path: path.name
)
def test_what_is_shipped_passes(path):
    result = run("check", "-f", path, "-o", "json")
    assert (result.status, json.loads(result.out)["errors"]) == (0, 0)


@pytest.mark.parametrize("output", ["table", "json"])
def test_skipped_kinds_share_one_line(output):
    roles = [o.make("rbac.authorization.k8s.io/v1", "Role", name) for name in ("reader", "writer")]
    text = o.as_yaml([o.make("example.com/v1", "Widget", "w"), *roles, o.pod("p")])
    result = run("check", "-f", "-", "-o", output, text=text)
    assert result.err == "moorline: skipping 3 objects of kinds that Moorline does not read: 2 Role, 1 Widget\n"
    assert result.status == 0 and "Widget" not in result.out


def test_a_misspelt_kind_keeps_its_own_line_and_other_notices_do_too():
    objects = [o.make("apps/v1", "Deploymnet", "d"), o.make("example.com/v1", "Widget", "w")]
    result = run("check", "-f", "-", text="My title\n" + o.as_yaml(objects))
    assert "warning" in result.out and "did you mean 'Deployment'?" in result.out
    assert result.err.splitlines() == [
        "moorline: <stdin>:1: skipping the title line",
        "moorline: skipping 1 object of kinds that Moorline does not read: 1 Widget",
    ]


def test_a_line_inside_a_definition_s_json():
    text = (ROOT / "examples/multus.yaml").read_text()
    text = text.replace('"master"', '"mastre"').replace('"198.51.100.10"', '\n       "x", "gateway": 7')
    assert [(each.line - problems(text)[0].line, each.field) for each in problems(text)] == [
        (0, "spec.config.mastre"),
        (1, "spec.config.ipam.range_start"),
        (2, "spec.config.ipam.gateway"),
    ]
    assert "mastre" in text.splitlines()[problems(text)[0].line - 1]


def test_problems_across_files_and_the_formats(tmp_path):
    (tmp_path / "a.yaml").write_text(o.as_yaml(o.subnet("a", "10.0.0.0/16"), o.pod("p", "absent")))
    (tmp_path / "b.json").write_text(json.dumps(o.subnet("b", "10.0.1.0/24"), indent=1))
    result = run("check", "-f", tmp_path)
    warning, error, summary = result.out.splitlines()
    assert (result.status, result.err, summary) == (1, "", "1 error, 1 warning")
    assert warning.startswith(f"{tmp_path}/a.yaml:20: warning: Pod p: spec.resourceClaims[0].resourceClaimTemplateName")
    assert error.startswith(f"{tmp_path}/b.json:8: error: Subnet b: spec.cidr: overlaps Subnet a (10.0.0.0/16) at ")
    data = json.loads(run("check", "-f", tmp_path, "-o", "json").out)
    assert data == yaml.safe_load(run("check", "-f", tmp_path, "-o", "yaml").out)
    assert (data["errors"], data["warnings"]) == (1, 1)
    assert data["problems"][1] | {"message": ""} == {
        "severity": "error",
        "file": f"{tmp_path}/b.json",
        "line": 8,
        "object": "Subnet b",
        "field": "spec.cidr",
        "message": "",
    }
    assert run("check", "-f", tmp_path / "a.yaml").status == 0


def test_what_cannot_be_read_ends_with_2_and_still_hides_nothing(tmp_path):
    good, bad = o.as_yaml(o.subnet("a", "10.0.0.0/24")), o.as_yaml(o.subnet("b", "10.1.0.0/99"))
    (tmp_path / "a.yaml").write_text(f"{good}\tgateway: x\n---\n{good}  cidr: 10.0.0.0/24\n---\na: [\n---\n{bad}")
    (tmp_path / "b.yaml").write_bytes(b"a: b\nc: caf\xe9\n")
    result = run("check", "-o", "json", "-f", tmp_path, "-f", tmp_path / "absent")
    assert (result.status, result.out) == (2, "")
    told = result.err.replace(f"moorline: {tmp_path}/", "").splitlines()
    expected = ["b.yaml:2: is not UTF-8", "absent: cannot be read", "a.yaml:7: not valid YAML"]
    expected += [
        "a.yaml:15: duplicate key 'cidr'",
        "a.yaml:18: not valid YAML",
        "a.yaml:24: error: Subnet b: spec.cidr",
    ]
    assert [line[: len(start)] for line, start in zip(told, expected, strict=True)] == expected
    assert "there is a tab" in told[2]


def test_a_reference_is_looked_for_in_the_namespace_given():
    text = o.as_yaml(o.template("t", o.network(o.macvlan()), "cnf"), o.pod("p", "t"))
    assert "of that name in namespace cnf" in run("check", "-f", "-", text=text).out
    assert run("check", "-f", "-", "-n", "cnf", text=text).out == "No problems found.\n"


def test_a_refusal_that_only_the_search_finds():
    cores = o.device("d", nodeAllocatableResources={"cpu": {}})
    text = o.as_yaml(o.device_class(), o.devices("n1", cores), o.claim("c", {"requests": [o.want()]}))
    (found,) = problems(text)
    assert found.severity == "error" and "nodeAllocatableResources" in found.message
