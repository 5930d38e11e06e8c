import json

import pytest

from moorline_cli.commands.plan.run import planned
from moorline_manifests.findings import InputError
from moorline_manifests.fleets import fleet_of
from moorline_manifests.reader import read, read_texts
from moorline_model import kinds
from tests.support import objects as o
from tests.support import planning
from tests.support.planning import addresses, codes
from tests.support.programs import ROOT

EXAMPLE = (ROOT / "examples/proposed-syntax.yaml").read_text()
POD = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: p\nspec:\n  containers:\n  - name: c\n"
BAD_STATUS = "apiVersion: resource.k8s.io/v1\nkind: ResourceClaim\nmetadata: {name: c}\n"
BAD_STATUS += "status: {devices: [{driver: cni.dra.networking.x-k8s.io, pool: p, device: d, "


def plan_text(text):
    return planned(read_texts([("f.yaml", text)]))


def test_the_example_in_the_proposed_syntax():
    (report,) = plan_text(EXAMPLE)
    assert (report.node, report.attachments[0].interface, report.attachments[0].vlan) == ("worker-1", "sig0", 120)
    assert addresses(report) == ["192.0.2.1/26", "192.0.2.2/26", "2001:db8:120::1/64"]
    assert [each.device for each in report.devices] == [
        "eth0-vlan-120",
        "subnet-192-0-2-0-26",
        "subnet-2001-db8-120-64",
    ]


@pytest.mark.parametrize(
    ("old", "new", "state", "code"),
    [
        ("slice: [100, 110]", 'slice: [100, "120"]', "pending", "vlan-taken"),
        ("[vlan, ipvlan]", "[ipvlan]", "pending", "no-parent"),
        ("count: 40", "count: 1", "pending", "subnet-exhausted"),
        (
            "worker-1\n  devices:\n  - name: signalling",
            "other\n  devices:\n  - name: signalling",
            "pending",
            "subnet-unreachable",
        ),
        ("vlanId: 120", "vlanId: 121", "invalid", None),
        ("capacity: {ips: 2}", "capacity: {ips: 3}", "invalid", None),
    ],
)
def test_each_part_of_the_proposed_syntax_counts(old, new, state, code):
    assert old in EXAMPLE
    (report,) = plan_text(EXAMPLE.replace(old, new))
    assert report.state == state and (code is None or code in codes(report))


def test_one_cidr_on_two_nodes_is_one_subnet():
    slices = EXAMPLE[: EXAMPLE.index("apiVersion: resource.k8s.io/v1beta1\nkind: ResourceClaim")]
    subnets = fleet_of(read_texts([("f", slices + slices.replace("worker-1", "worker-2"))])).subnets
    assert [(each.usable().size, each.spec.nodes) for each in subnets] == [
        (n, ("worker-1", "worker-2")) for n in (40, 1000)
    ]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: f"My network café\n\n---\n---\n# nothing\n---\n{text}---\n".encode(),
        lambda text: f"Notes: draft 2\n---\n{text}".encode(),
        lambda text: (
            text.replace("vlanId: 120", 'vlanId: "120"').replace('"120"}', "120}").replace("db8", "DB8", 1).encode()
        ),
        lambda text: json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": list(o.yaml.safe_load_all(text))}, indent="\t"
        ).encode(),
        lambda text: "\n".join(map(json.dumps, o.yaml.safe_load_all(text))).encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "f.yaml").write_bytes(saved(EXAMPLE))
    assert planned(read([str(tmp_path)])) == plan_text(EXAMPLE)


def test_scalars_anchors_and_merge_keys():
    text = POD.replace(
        "  name: p\n", "  name: p\n  labels: &a {version: 1.10, on: yes, ip: 1:2:3}\n  annotations: {<<: *a, on: off}\n"
    )
    metadata = read_texts([("f", text)]).items[0].body["metadata"]
    assert (
        metadata["labels"] == {"version": "1.10", "on": "yes", "ip": "1:2:3"} and metadata["annotations"]["on"] == "off"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POD + "  nodeSelecter: {a: b}\n", "8: Pod p: spec.nodeSelecter: unknown field; did you mean 'nodeSelector'?"),
        (
            POD + "    resources:\n      limits:\n        memory: 1GB\n",
            "10: Pod p: spec.containers[0].resources.limits.memory: '1GB'",
        ),
        (
            POD + "    resources: {requests: {cpu: -1}}\n",
            "8: Pod p: spec.containers[0].resources.requests.cpu: must not be negative",
        ),
        (POD + "  tolerations: {key: a}\n", "8: Pod p: spec.tolerations: expected a list, got a mapping"),
        (
            POD + "  tolerations:\n  - operator: exists\n",
            "9: Pod p: spec.tolerations[0].operator: 'exists' is not one of",
        ),
        (POD.replace("name: p", "name: P.*"), "4: Pod P.*: metadata.name: 'P.*' is not a valid name"),
        (POD.replace("kind: Pod\n", ""), "1: p: kind: is required"),
        (POD.replace("Pod", "pod"), "2: pod p: kind: did you mean 'Pod'?"),
        (BAD_STATUS + "data: {kind: Lease}}]}", "4: ResourceClaim c: status.devices[0].data: Object missing"),
        (BAD_STATUS + "networkData: {ips: x}}]}", "4: ResourceClaim c: status.devices[0].networkData.ips: expected a"),
        (POD + POD, "8: duplicate key 'apiVersion' (is a --- missing?)"),
        (
            POD + "---\n" + POD + "  priority: 1\n",
            "12: Pod p: metadata.name: is also defined, differently, at f.yaml:1",
        ),
        (POD + "\timage: x\n", "8: not valid YAML"),
        (POD + "    image: {{ .Values.image }}\n", "8: a key must be plain text"),
        (POD + "---\njust words\n", "9: expected an object"),
        ("a: " + "[" * 200 + "]" * 200, "1: nested deeper than 100 levels"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 30}]\n" for n in range(9)),
            "6: aliases expand past",
        ),
        (o.as_yaml(o.subnet("s", "10.0.0.0/33")), "6: Subnet s: spec.cidr: '10.0.0.0/33' is not a CIDR"),
        (
            o.as_yaml(o.subnet("s", "10.0.0.0/24", rangeEnd="10.0.1.9")),
            "7: Subnet s: spec.rangeEnd: 10.0.1.9 is outside 10.0.0.0/24",
        ),
        (
            o.as_yaml(o.subnet("s", "10.0.0.0/24", gatway="10.0.0.1")),
            "7: Subnet s: spec.gatway: unknown field; did you mean 'gateway'?",
        ),
    ],
    ids=lambda value: value[:30] if value[0].isdigit() else "",
)
def test_errors_name_the_file_line_and_field(text, message):
    with pytest.raises(InputError) as caught:
        read_texts([("f.yaml", text)])
    assert str(caught.value).startswith(f"f.yaml:{message}")


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ("count: 40", "count: 400", "count"),
        ("slice: [100, 110]", "slice: [five]", "slice"),
        ('{vlan: "120"}', "{vlan: 5000}", "vlan"),
        ("vlanId: 120", "vlanID: 120", "vlanID"),
        ("range: 2001:db8:120::/64", "rnage: 2001:db8:120::/64", "rnage"),
        ("master: eth0", "mastre: eth0", "mastre"),
        ("type: whereabouts", "type: wherabouts", "type"),
        ("ifName: sig0", "ifName: a/b", "ifName"),
        ("ifName: sig0", 'ifName: "a\\0"', "ifName"),
        ("ifName: sig0", "ifName: a,b", "ifName"),
        ("{string: eth0}", "{strin: eth0}", None),
    ],
)
def test_errors_inside_a_dialect_keep_their_line(old, new, field):
    with pytest.raises(InputError) as caught:
        plan_text(EXAMPLE.replace(old, new))
    assert str(caught.value).startswith(f"f.yaml:{EXAMPLE[: EXAMPLE.index(old)].count(chr(10)) + 1}: ")
    assert f".{field or 'strin'}: " in str(caught.value)


def test_workloads_expand_and_unknown_kinds_are_skipped():
    manifests = planning.read(
        o.workload("Deployment", "d", replicas=2),
        o.make("v1", "Service", "s"),
        o.make("example.com/v1", "Widget", "w"),
        o.workload("StatefulSet", "s", volumeClaimTemplates=[{"metadata": {"name": "data"}}]),
        o.workload("Job", "j", parallelism=5, completions=2),
    )
    pods = [item.value for item in manifests.of(kinds.POD)]
    assert [pod.name for pod in pods] == ["d-0", "d-1", "s-0", "j-0", "j-1"]
    assert pods[2].spec.volumes[0].persistent_volume_claim.claim_name == "data-s-0"
    assert len(manifests.skipped) == 1 and "skipping unknown kind Widget" in manifests.skipped[0]


def test_folders_are_read_recursively_in_order(tmp_path):
    for path in ("b.yml", "a/z.yaml", ".git/x.yaml", "notes.txt"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(POD.replace("name: p", f"name: {(tmp_path / path).stem}"))
    assert [item.value.name for item in read([str(tmp_path)]).items] == ["z", "b"]
    with pytest.raises(InputError, match="absent: cannot be read"):
        read([str(tmp_path / "absent")])
