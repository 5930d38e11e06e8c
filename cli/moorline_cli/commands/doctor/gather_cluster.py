"""Gathers the facts of one cluster from its API server. It changes nothing: reviews and dry runs are not stored."""

import asyncio
import contextlib
import dataclasses
import datetime
import re
import time
from collections.abc import Awaitable
from typing import TypeVar

import msgspec

from moorline_cli.commands.doctor import multus, rollouts, shipped, webhooks
from moorline_cli.commands.doctor.facts import ClusterFacts, Leader, Policy
from moorline_cli.commands.doctor.results import Unread
from moorline_cli.commands.doctor.shipped import Right
from moorline_cli.installation import DEPLOYMENT, Untyped, nodes_that_are_down
from moorline_common.errors import Unavailable
from moorline_common.messages import NodeEntry
from moorline_common.summaries import node_entries
from moorline_kube.client import NOT_FOUND, ApiError
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import Record, decode
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind

T = TypeVar("T")
S = TypeVar("S", bound=Object)
_FORBIDDEN = 403
_GATE = re.compile(r'^kubernetes_feature_enabled\{name="(\w+)".*\} (\d)', re.MULTILINE)
_POLL_SECONDS = 0.25


class _Version(Record, frozen=True):
    git_version: str


_ACCOUNT = Kind("ServiceAccount", "v1", "serviceaccounts", True, Untyped)
_LEASE = Kind("Lease", kinds.LEADER_LEASE.api_version, "leases", True, Untyped)
_DEFINITION = Kind("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions", False, Untyped)
_POLICY = Kind("ValidatingAdmissionPolicy", kinds.ADMISSION, "validatingadmissionpolicies", False, Untyped)
_BINDING = Kind(
    "ValidatingAdmissionPolicyBinding", kinds.ADMISSION, "validatingadmissionpolicybindings", False, Untyped
)
_REVIEW = Kind("SubjectAccessReview", "authorization.k8s.io/v1", "subjectaccessreviews", False, Untyped)
_PARTS: tuple[tuple[Kind[Object], str], ...] = (
    (_ACCOUNT, names.AGENT),
    (_ACCOUNT, names.NODE_DRIVER),
    (DEPLOYMENT, names.AGENT),
    (kinds.DAEMON_SET, names.NODE_DRIVER),
)


async def gather(api: RestClient) -> ClusterFacts:
    """Reads the cluster's facts. Raises ApiError or Unavailable if the server does not even tell its version."""
    try:
        version = decode(await api.read("/version"), _Version).git_version
        major, minor = map(int, re.findall(r"\d+", version)[:2])
    except (msgspec.DecodeError, ValueError):
        raise Unavailable("what answers is not a Kubernetes API server") from None
    async with asyncio.TaskGroup() as tasks:
        leader = tasks.create_task(_or_unread(_leader(api)))
        nodes = tasks.create_task(_or_unread(_nodes(api)))
        absent = await _or_unread(_absent(api))
        return ClusterFacts(
            version=version,
            release=(major, minor),
            deployed=isinstance(absent, Unread) or len(absent) < len(_PARTS),
            serves_dra=await _or_unread(_serves_dra(api)),
            gates=await _or_unread(_gates(api)),
            absent=absent,
            unready=await _or_unread(_unready(api)),
            rights=await _or_unread(_rights(api, (major, minor))),
            definitions=await _or_unread(_definitions(api)),
            device_class=await _or_unread(api.get(kinds.CLASS, ("", names.DEVICE_CLASS))),
            policies=await _or_unread(_policies(api)),
            webhooks=await _or_unread(webhooks.gather(api)),
            leader=await leader,
            nodes=await nodes,
            multus=await _or_unread(multus.gather(api)),
            stalling_deployments=await _or_unread(rollouts.gather(api)),
        )
    raise AssertionError


async def _or_unread(request: Awaitable[T]) -> T | Unread:
    try:
        return await request
    except ApiError as error:
        return Unread(str(error), refused=error.status == _FORBIDDEN)
    except Unavailable as error:
        return Unread(str(error))


async def _serves_dra(api: RestClient) -> bool:
    try:
        await api.read(f"/apis/{kinds.DRA}")
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        return False
    return True


async def _gates(api: RestClient) -> dict[str, bool]:
    metrics = (await api.read("/metrics")).decode(errors="replace")
    return {name: enabled == "1" for name, enabled in _GATE.findall(metrics)}


async def _absent(api: RestClient) -> list[str]:
    return [f"{kind.name} {name}" for kind, name in _PARTS if not await api.get(kind, (names.NAMESPACE, name))]


async def _unready(api: RestClient) -> list[str]:
    ours = dataclasses.replace(kinds.POD, selector="app.kubernetes.io/part-of=moorline")
    unready = []
    for pod in (await api.list(ours)).objects:
        ready = pod.condition("Ready")
        if ready and ready.status == "False" and not (pod.finished or pod.metadata.deletion_timestamp):
            unready.append(pod)
    down = await nodes_that_are_down(api) if unready else set()
    return sorted(f"{pod.namespace}/{pod.name}" for pod in unready if pod.spec.node_name not in down)


async def _rights(api: RestClient, release: tuple[int, int]) -> dict[Right, bool]:
    """Asks the API server whether the agent and the node driver have each right that they need."""

    async def allowed(right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        attributes = {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
        spec = {
            "user": f"system:serviceaccount:{names.NAMESPACE}:{right.account}",
            "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{names.NAMESPACE}"],
            "resourceAttributes": attributes | {"name": right.name, "namespace": right.namespace},
        }
        return bool((await api.create(_REVIEW, {"metadata": {}, "spec": spec})).status.get("allowed"))

    wanted = list(shipped.RIGHTS)
    if release >= (1, 36):
        wanted += shipped.RIGHTS_FROM_1_36
    if await _scales(api):
        wanted += shipped.SCALING_RIGHTS
    answers: list[bool] = []
    for start in range(0, len(wanted), 16):
        answers += await asyncio.gather(*map(allowed, wanted[start : start + 16]))
    return dict(zip(wanted, answers, strict=True))


async def _scales(api: RestClient) -> bool:
    """Returns whether the agent's Deployment turns scaling on, on the command line or in the environment."""
    agent = await api.get(DEPLOYMENT, (names.NAMESPACE, names.AGENT))
    if not agent:
        return False
    settings: dict[str, str] = {}
    for container in agent.spec["template"]["spec"]["containers"]:
        command_line = " ".join([*container.get("command", ()), *container.get("args", ())])
        if "--scaling" in command_line.split():  # it may be inside the script of a `sh -c`
            return True
        for source in container.get("envFrom", ()):
            if "configMapRef" in source:
                settings |= await _config_map_data(api, source["configMapRef"]["name"])
        for variable in container.get("env", ()):
            value = variable.get("value", "")
            if reference := variable.get("valueFrom", {}).get("configMapKeyRef"):
                data = await _config_map_data(api, reference["name"])
                value = data.get(reference["key"], settings.get(variable["name"], ""))
            settings[variable["name"]] = value
    return settings.get("MOORLINE_SCALING", "").lower() in ("1", "true", "t", "yes", "y", "on")


async def _config_map_data(api: RestClient, name: str) -> dict[str, str]:
    config_map = await api.get(kinds.CONFIG_MAP, (names.NAMESPACE, name))
    return config_map.data if config_map else {}


async def _definitions(api: RestClient) -> dict[str, bool]:
    def works(crd: Untyped) -> bool:
        conditions = {condition["type"]: condition["status"] for condition in crd.status.get("conditions") or ()}
        served = {f"{crd.spec['group']}/{version['name']}" for version in crd.spec["versions"] if version["served"]}
        return conditions.get("Established") == "True" and names.API_VERSION in served

    crds = {name: await api.get(_DEFINITION, ("", name)) for name in shipped.DEFINITIONS}
    return {name: works(crd) for name, crd in crds.items() if crd}


async def _policies(api: RestClient) -> dict[str, Policy]:
    bindings = [binding.spec for binding in await _all(api, _BINDING)]
    denying = {spec.get("policyName") for spec in bindings if "Deny" in spec.get("validationActions", ())}
    return {
        policy.name: Policy(fails_closed=policy.spec.get("failurePolicy") == "Fail", denies=policy.name in denying)
        for policy in await _all(api, _POLICY)
    }


async def _leader(api: RestClient) -> Leader:
    """Reads who holds the agents' Lease, and whether it is being renewed.

    A renewal that looks old may come from a slow clock, so the Lease is then watched for two renewals.
    """
    first = lease = await api.get(_LEASE, (names.NAMESPACE, names.AGENT))
    holder = first.spec.get("holderIdentity") if first else None
    if not first or not holder:
        return Leader("", renewing=False)
    seconds = min(60, first.spec.get("leaseDurationSeconds", 0))
    with contextlib.suppress(KeyError):
        renewed = datetime.datetime.fromisoformat(first.spec["renewTime"]).timestamp()
        if abs(time.time() - renewed) < seconds:
            return Leader(holder, renewing=True)
    deadline = time.monotonic() + seconds / 3
    while lease == first and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        lease = await api.get(_LEASE, first.key)
    return Leader(lease.spec.get("holderIdentity", "") if lease else "", renewing=lease != first)


async def _nodes(api: RestClient) -> list[NodeEntry]:
    return node_entries(await _all(api, kinds.NODE), await _all(api, kinds.SLICE))


async def _all(api: RestClient, kind: Kind[S]) -> list[S]:
    """Lists every object of a kind. A cluster that does not serve the kind has none."""
    try:
        return (await api.list(kind)).objects
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        return []
