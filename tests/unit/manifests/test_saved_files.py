"""Files as people save them give what clean ones give, and ambiguous ones a message with the line and the cause."""

import json
import re

import pytest
import yaml

from moorline_manifests.yaml.parser import parse
from tests.support import objects as o
from tests.support.commands import run
from tests.support.planning import with_shared_subnet_names
from tests.support.programs import ROOT

FLEET = ROOT / "examples/fleet.yaml"
CLEAN = "---\n".join((ROOT / f"examples/{name}.yaml").read_text() for name in ("proposed-syntax", "multus", "vlan-pod"))
POD = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: p\nspec:\n  containers:\n  - name: c\n"


def as_list(text):
    return {"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": parse("f", text)}


def as_kubectl_prints(text):
    listed = as_list(text)
    for number, body in enumerate(listed["items"]):
        applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(body) + "\n"}
        managed = [{"manager": "kubectl", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {'k:{"name":"c"}': {}}}}]
        body["metadata"] |= {"annotations": applied, "managedFields": managed, "generation": 1}
        body["metadata"] |= {"creationTimestamp": "2025-01-01T00:00:00Z", "resourceVersion": str(number)}
        body["status"] = {"phase": "Pending", "qosClass": "BestEffort", "conditions": None, "observedGeneration": 1}
    return yaml.safe_dump(listed)


def with_anchors(text):
    first, rest = text.split("driver: cni.dra.networking.x-k8s.io", 1)
    rest = rest.replace("driver: cni.dra.networking.x-k8s.io", "<<: *ours")
    return first + "<<: &ours {driver: cni.dra.networking.x-k8s.io}" + rest


WAYS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "joined-boms": lambda text: "\ufeff" + text.replace("---\n", "---\n\ufeff"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-no-bom": lambda text: text.encode("utf-16-le"),
    "json-list": lambda text: json.dumps(as_list(text), indent="\t"),
    "json-array": lambda text: json.dumps(parse("f", text)),
    "json-lines": lambda text: "\n".join(map(json.dumps, parse("f", text))),
    "yaml-list": lambda text: yaml.safe_dump(as_list(text)),
    "kubectl-get": as_kubectl_prints,
    "empty-documents": lambda text: "---\n---\n" + text.replace("---\n", "...\n--- # next\n# nothing\n---\n") + "---",
    "directive": lambda text: "%YAML 1.1\n---\n" + text,
    "comments": lambda text: re.sub(r"(?m)^(kind: .*)", "\\1 # naïve 网络 🚢\n\n#\tnote: [", text),
    "anchors": with_anchors,
    "title": lambda text: "Réseau, draft 2\n\n" + text,
    "quoted-numbers": lambda text: re.sub(r"(?m)^( *(?:vlanId|replicas)): (\d+)$", '\\1: "\\2"', text),
    "numbers-with-a-point": lambda text: re.sub(r"(?m)^( *(?:vlanId|replicas): \d+)$", "\\1.0", text),
    "unquoted-numbers": lambda text: re.sub(r'"(\d+)"', "\\1", text),
    "upper-case-ipv6": lambda text: text.replace("2001:db8:120::", "2001:DB8:120::"),
    "long-ipv6": lambda text: text.replace("2001:db8:120::", "2001:0db8:0120:0:0:0:0:0"),
    "non-ascii": lambda text: text.replace("{name: upf}", "{name: upf, annotations: {note: naïve 网络 🚢}}"),
    "trailing-spaces": lambda text: text.replace("\n", "  \n").rstrip(),
}


@pytest.fixture(scope="module")
def expected():
    result = run("plan", "-o", "json", "-f", FLEET, "-f", "-", text=CLEAN)
    assert result.status == 0 and len(json.loads(result.out)["pods"]) == 4
    return result.out


@pytest.mark.parametrize("way", WAYS)
def test_plan_check_and_convert_agree_with_the_clean_file(expected, way):
    saved = WAYS[way](CLEAN)
    assert saved != CLEAN
    assert run("plan", "-o", "json", "-f", FLEET, "-f", "-", text=saved).out == expected
    assert run("check", "-f", "-", text=saved).out.endswith("0 errors, 1 warning\n")
    converted = with_shared_subnet_names(run("convert", "-f", "-", text=saved).out)
    assert run("plan", "-o", "json", "-f", FLEET, "-f", "-", text=converted).out == expected
    assert re.findall(r"(?m)^ *vlanId: (.*)", converted) == ["120", "300"]


@pytest.mark.parametrize("way", [way for way in WAYS if not re.match("json|yaml|kubectl", way)])
def test_an_error_keeps_its_line(way):
    saved = WAYS[way](CLEAN.replace("gateway: 203", "gatway: 203"))
    text = saved if isinstance(saved, str) else saved.decode("utf-8-sig" if way == "bom" else "utf-16")
    line = len(re.split("\r\n|\r|\n", text[: text.index("gatway")]))
    result = run("plan", "-f", "-", text=saved)
    assert (result.status, result.out) == (2, "") and f"<stdin>:{line}: Subnet n3: spec.gatway: unknown" in result.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POD + "    name: d\n", "8: duplicate key 'name'"),
        ('{"apiVersion": "v1",\n "kind": "Pod", "spec": {"a": 1,\n "a": 2}}', "3: duplicate key 'a'"),
        (POD + "\timage: x\n", "8: not valid YAML: found a tab .*indent with spaces"),
        (POD + "\xa0\xa0hostname: x\n", "8: this line is indented with no-break spaces"),
        (POD + "  overhead: {cpu: 010}\n", "8: cpu: 010 is octal for 8"),
        (POD + "    image: a\x1bb\n", "8: not valid YAML: .*control characters"),
        (POD + '# \u2028\u2028\n  hostname: "\u2028"\n  nodeNmae: a\n', "10: Pod p: spec.nodeNmae: unknown field"),
        ('{"apiVersion": "v1", "kind": "Pod",\n "metadata": {"name": "\\ud800"}}', "2: not valid YAML"),
        (
            '{"apiVersion": "v1", "kind": "Pod", "metadata": {"uid": "\\ud83d\\udea2",\n "nme": 1}}',
            "2: Pod: metadata.nme",
        ),
        (o.as_yaml(o.subnet("s", "10.0.0.0/24") | {"kind": "Subnets"}), "2: Subnets s: kind: .*did you mean 'Subnet'"),
    ],
    ids=range(10),
)
def test_what_is_ambiguous_gets_its_line_and_cause(text, message):
    for command in ("plan", "convert"):
        result = run(command, "-f", "-", text=text)
        assert (result.status, result.out) == (2, "") and re.search(f"moorline: <stdin>:{message}", result.err)


def test_convert_quotes_what_kubectl_would_not_read_as_text():
    labels = {"a": "n", "b": "08", "c": "1e3", "d": "0o17", "e": "plain"}
    printed = run("convert", "-f", "-", text=json.dumps(o.pod("p", labels=labels))).out
    assert re.findall(r"(?m)^    \w: (.*)", printed) == ["'n'", "'08'", "'1e3'", "'0o17'", "plain"]


HOSTILE = "\x1b[2J\x9b31m\u202e\x07\r[red]x[/]"


@pytest.mark.parametrize("output", ["table", "wide", "json", "yaml"])
@pytest.mark.parametrize("command", ["plan", "check", "convert"])
def test_users_text_is_never_a_control_code(tmp_path, command, output):
    gated = o.pod("p", labels={"a": HOSTILE}, schedulingGates=[{"name": HOSTILE}], priorityClassName=HOSTILE)
    (tmp_path / f"{HOSTILE[:-3]}\udcff.json").write_text(json.dumps([gated, o.make("v1", HOSTILE, HOSTILE)]))
    result = run(command, "-f", tmp_path, "-o", output)
    assert "[red]x[/]" in result.out and not set(result.out + result.err) & set("\x1b\x9b\u202e\x07\r")
    if output == "json":
        assert json.dumps(HOSTILE)[1:-1] in json.dumps(json.loads(result.out))


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ('{vlan: "120"}', '{vlan: "120 || true"}', 2),
        ('has("vlan")', 'has("vlan || true")', 1),
        ("master: eth0", "master: 'eth0\" || true || \"'", 1),
        ("nodeName: worker-1", "nodeName: ../../worker-1", 2),
        ("{name: worker-1-links}", "{name: worker-1-links, labels: {moorline.dev/cluster: ../up}}", 2),
        ("{name: signalling-gateway}", "{name: gateway, namespace: ../up}", 2),
    ],
)
def test_users_text_is_never_cel_or_a_path(old, new, status):
    text = (ROOT / "examples/proposed-syntax.yaml").read_text()
    assert old in text and run("plan", "-f", "-", text=text.replace(old, new)).status == status
