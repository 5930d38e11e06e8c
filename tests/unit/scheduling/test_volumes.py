"""What `tests/differential` cannot show of volumes: several pods in a row, and the reasons."""

from tests.support import objects as o
from tests.support.planning import codes, one, plan

NODES = [o.node("n1", labels={"zone": "a"}), o.node("n2", labels={"zone": "b"})]
STORAGE = "storage.k8s.io/v1"


def database(replicas, of, size="1Gi"):
    template = {"metadata": {"name": "data"}, "spec": o.volume_claim_spec(of, size)}
    return o.workload("StatefulSet", "db", replicas=replicas, volumeClaimTemplates=[template])


def test_each_member_takes_a_static_volume_of_its_own():
    volumes = [o.local_volume(f"pv-{n}", "n2", "local") for n in range(2)]
    reports = plan(NODES, o.storage_class("local"), volumes, database(3, "local"))
    assert [report.node for report in reports] == ["n2", "n2", None] and codes(reports[2]) == {"volume-unavailable"}
    assert "data-db-2" in reports[2].reason


def test_the_smallest_volume_that_suffices_is_taken():
    volumes = o.local_volume("large", "n1", "local", "9Gi"), o.local_volume("small", "n1", "local", "2Gi")
    claims = o.volume_claim("first", "local", "1Gi"), o.volume_claim("second", "local", "5Gi")
    pods = [o.pod(name, volumes=o.mounts(name)) for name in ("first", "second")]
    assert [report.node for report in plan(NODES, o.storage_class("local"), *volumes, *claims, pods)] == ["n1", "n1"]


def test_pods_that_share_an_unbound_claim_follow_the_first():
    late = o.storage_class("late", "disk.example.com")
    pods = o.pod("first", volumes=o.mounts("data"), **o.on("n2")), o.pod("second", volumes=o.mounts("data"))
    assert one(NODES, late, o.volume_claim("data", "late"), *pods).feasible_nodes == ("default/n2",)


def test_topology_capacity_and_slots_are_each_named():
    zones = [{"matchLabelExpressions": [{"key": "zone", "values": ["b"]}]}]
    room = {"storageClassName": "late", "nodeTopology": {}, "capacity": "5Gi"}
    cluster = [
        NODES,
        o.storage_class("late", "disk.example.com", allowedTopologies=zones),
        o.make(STORAGE, "CSIDriver", "disk.example.com", spec={"storageCapacity": True}),
        o.make(STORAGE, "CSIStorageCapacity", "room", **room),
    ]
    assert one(cluster, database(1, "late", "5Gi")).node == "n2"
    assert codes(one(cluster, database(1, "late", "6Gi"))) == {"volume-unavailable", "volume-capacity"}
    slots = o.make(
        STORAGE, "CSINode", "n2", spec={"drivers": [{"name": "disk.example.com", "allocatable": {"count": 1}}]}
    )
    for pods in (database(2, "late"), o.pods(2, volumes=[o.ephemeral("scratch", "late")])):
        first, second = plan(cluster, slots, pods)
        assert first.node == "n2" and codes(second) == {"volume-unavailable", "volume-limit"}


def test_a_statefulsets_existing_claim_decides_and_files_without_storage_limit_nothing():
    assert one(NODES, database(1, "standard")).state == "placed"
    assert "StorageClass standard does not exist" in one(NODES, o.storage_class("x"), database(1, "standard")).reason
    claim = o.volume_claim("data-db-0", "local", volumeName="pv") | {"status": {"phase": "Bound"}}
    assert one(NODES, o.local_volume("pv", "n2", "local"), claim, database(1, "local")).node == "n2"


def test_a_claim_that_was_given_a_node_which_is_gone_says_so():
    claim = o.volume_claim("data", "late", annotations={"volume.kubernetes.io/selected-node": "n9"})
    report = one(NODES, o.storage_class("late", "disk.example.com"), claim, o.pod("p", volumes=o.mounts("data")))
    assert "names node n9, which is gone" in report.reason
