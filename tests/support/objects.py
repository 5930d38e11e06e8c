"""Small builders for API objects, as plain dicts."""

import yaml

from moorline_model import kinds, names
from moorline_model.network.devices import nic, nic_slice

DRA = "resource.k8s.io/v1"
GPU = "gpu.example.com"


def make(api_version, kind, name, labels=None, annotations=None, namespace=None, **fields):
    metadata = {"name": name, "labels": labels, "annotations": annotations, "namespace": namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **fields}


def in_cluster(cluster):
    return {names.CLUSTER_LABEL: cluster} if cluster else {}


def node(name, cpu=8, memory="32Gi", pods=110, cluster=None, labels=None, extra=None, **spec):
    room = {"cpu": str(cpu), "memory": memory, "pods": str(pods), **(extra or {})}
    labels = {"kubernetes.io/hostname": name, **in_cluster(cluster), **(labels or {})}
    return make("v1", "Node", name, labels, spec=spec, status={"allocatable": room, "capacity": room})


def nics(name, *links, cluster=None, plugins=("vlan", "macvlan", "bridge", "host-device"), vlans=range(1, 4095)):
    body = kinds.SLICE.body(nic_slice(name, [nic(link, plugins, vlans) for link in links or ["eth0"]]))
    body["metadata"] = {"name": f"{name}-nics", "labels": in_cluster(cluster)}
    return body


def host(name, cluster=None, **settings):
    """A node with eth0."""
    return [node(name, cluster=cluster, **settings), nics(name, cluster=cluster)]


def subnet(name, cidr, labels=None, **spec):
    return make(names.API_VERSION, "Subnet", name, labels, spec={"cidr": cidr, **spec})


def vlan_pool(name, vlans, *namespaces, **spec):
    return make(names.API_VERSION, "VlanPool", name, spec={"vlans": vlans, "namespaces": list(namespaces), **spec})


def whereabouts(*ranges, **keys):
    entries = [{"range": each} if isinstance(each, str) else each for each in ranges]
    return {"type": "whereabouts", **({"ipRanges": entries} if entries else {}), **keys}


def vlan(number, *ranges, parent="eth0", **ipam):
    return {
        "type": "vlan",
        "master": parent,
        "vlanId": number,
        "ipam": whereabouts(*ranges, **ipam) if ranges or ipam else {},
    }


def macvlan(*ranges, parent="eth0", **ipam):
    return {"type": "macvlan", "master": parent, "ipam": whereabouts(*ranges, **ipam) if ranges or ipam else {}}


def want(name="r", *selectors, of="gpu", **exactly):
    cel = {"selectors": [{"cel": {"expression": each}} for each in selectors]} if selectors else {}
    return {"name": name, "exactly": {"deviceClassName": of, **cel, **exactly}}


def first_of(name, *wants):
    return {"name": name, "firstAvailable": [{"name": each["name"], **each["exactly"]} for each in wants]}


def cni(request, config, interface=None):
    parameters = {"apiVersion": "cni.networking.x-k8s.io/v1alpha1", "kind": "CNI"}
    parameters |= {"config": {"cniVersion": "1.0.0", "name": "net", **config}} | (
        {"ifName": interface} if interface else {}
    )
    return {"requests": [request], "opaque": {"driver": names.DRIVER, "parameters": parameters}}


def net_want(name, *selectors, **exactly):
    return want(name, *selectors, of=names.DEVICE_CLASS, **exactly)


def network(*configs, selectors=()):
    """The `devices` of a claim with one interface for each config."""
    requests = [net_want(f"net{n}", *selectors) for n in range(1, len(configs) + 1)]
    return {
        "requests": requests,
        "config": [cni(r["name"], c, r["name"]) for r, c in zip(requests, configs, strict=True)],
    }


def claim(name, devices, namespace=None, **fields):
    return make(DRA, "ResourceClaim", name, namespace=namespace, spec={"devices": devices}, **fields)


def template(name, devices, namespace=None):
    return make(DRA, "ResourceClaimTemplate", name, namespace=namespace, spec={"spec": {"devices": devices}})


def pod(name, *templates, claims=(), labels=None, annotations=None, namespace=None, requests=None, **spec):
    entries = [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    entries += [{"name": each, "resourceClaimName": each} for each in claims]
    containers = [{"name": "main", "image": "example.com/app", "resources": {"requests": requests or {}}}]
    spec = {"containers": containers, **({"resourceClaims": entries} if entries else {}), **spec}
    return make("v1", "Pod", name, labels, annotations, namespace, spec=spec)


def pods(count, *templates, prefix="p", **settings):
    return [pod(f"{prefix}{n}", *templates, **settings) for n in range(count)]


def workload(kind, name, *templates, **spec):
    """A Deployment, StatefulSet or Job whose pods Moorline schedules."""
    restart = {"restartPolicy": "Never"} if kind == "Job" else {}
    inner = pod(name, *templates, schedulerName=names.SCHEDULER, **restart)["spec"]
    spec |= {"template": {"metadata": {"labels": {"app": name}}, "spec": inner}}
    if kind == "Job":
        return make("batch/v1", kind, name, spec=spec)
    return make("apps/v1", kind, name, spec=spec | {"selector": {"matchLabels": {"app": name}}})


def device_class(name="gpu", driver=GPU, **spec):
    return make(
        DRA, "DeviceClass", name, spec={"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}], **spec}
    )


def device(name, attributes=None, **fields):
    def typed(value):
        return value if isinstance(value, dict) else {{bool: "bool", int: "int", str: "string"}[type(value)]: value}

    return {"name": name, "attributes": {key: typed(value) for key, value in (attributes or {}).items()}, **fields}


def devices(where, *listed, driver=GPU, pool=None, **spec):
    """A slice on the node `where`, or on all nodes if that is None."""
    pool = pool or where or "shared"
    reach = (
        {"nodeName": where}
        if where
        else {}
        if spec.keys() & {"nodeSelector", "perDeviceNodeSelection"}
        else {"allNodes": True}
    )
    about = {"driver": driver, "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1}}
    return make(DRA, "ResourceSlice", f"{pool}-{driver}", spec={**about, **reach, "devices": list(listed), **spec})


def flat(objects):
    return [each for item in objects for each in (flat(item) if isinstance(item, list) else [item])]


def as_yaml(*objects):
    return yaml.dump_all(flat(objects), Dumper=_Dumper, sort_keys=False)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data):
        return True


def taint_rule(name="rule", effect="NoSchedule", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": "example.com/broken", "effect": effect}}
    return {
        "apiVersion": "resource.k8s.io/v1alpha3",
        "kind": "DeviceTaintRule",
        "metadata": {"name": name},
        "spec": spec,
    }


def priority_class(name, value, **fields):
    return make("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def budget(name, app, allowed=None, **spec):
    """A PodDisruptionBudget for the pods with that `app` label. With `allowed` it has a status."""
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    spec = {"selector": {"matchLabels": {"app": app}}, **spec}
    return make("policy/v1", "PodDisruptionBudget", name, namespace="default", spec=spec, **status)


def storage_class(name, provisioner="kubernetes.io/no-provisioner", mode="WaitForFirstConsumer", **fields):
    return make("storage.k8s.io/v1", "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def volume_claim_spec(of, size="1Gi", **spec):
    return {
        "storageClassName": of,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
        **spec,
    }


def volume_claim(name, of, size="1Gi", annotations=None, **spec):
    return make(
        "v1", "PersistentVolumeClaim", name, None, annotations, "default", spec=volume_claim_spec(of, size, **spec)
    )


def local_volume(name, on, of, size="1Gi", labels=None, **spec):
    """A PersistentVolume that only the node `on` reaches."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [on]}]}
    spec = {
        "storageClassName": of,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "local": {"path": f"/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        **spec,
    }
    return make("v1", "PersistentVolume", name, labels, spec=spec)


def mounts(*claims):
    return [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]


def ephemeral(name, of, size="1Gi"):
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": volume_claim_spec(of, size)}}}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}
