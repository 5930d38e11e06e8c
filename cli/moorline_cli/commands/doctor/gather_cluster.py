"""Gathers the facts of one cluster from its API server. It changes nothing: an access review is not stored."""

import asyncio
import contextlib
import datetime
import re
import time
from collections.abc import Awaitable
from typing import TypeVar

import msgspec

from moorline_cli.commands.doctor import shipped
from moorline_cli.commands.doctor.facts import ClusterFacts, Leader, Policy
from moorline_cli.commands.doctor.results import Unread
from moorline_cli.commands.doctor.shipped import Right
from moorline_common.errors import Unavailable
from moorline_common.messages import NodeEntry
from moorline_common.summaries import node_entries
from moorline_kube.client import NOT_FOUND, ApiError
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import Json, Record, decode
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind

T = TypeVar("T")
S = TypeVar("S", bound=Object)
_FORBIDDEN = 403
_GATE = re.compile(r'^kubernetes_feature_enabled\{name="(\w+)".*\} (\d)', re.MULTILINE)
_POLL_SECONDS = 0.25


class _Loose(Object, frozen=True):
    spec: Json = {}
    status: Json = {}


class _Version(Record, frozen=True):
    git_version: str


_ADMISSION = "admissionregistration.k8s.io/v1"
_ACCOUNT = Kind("ServiceAccount", "v1", "serviceaccounts", True, _Loose)
_DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments", True, _Loose)
_LEASE = Kind("Lease", kinds.LEADER_LEASE.api_version, "leases", True, _Loose)
_DEFINITION = Kind("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions", False, _Loose)
_POLICY = Kind("ValidatingAdmissionPolicy", _ADMISSION, "validatingadmissionpolicies", False, _Loose)
_BINDING = Kind("ValidatingAdmissionPolicyBinding", _ADMISSION, "validatingadmissionpolicybindings", False, _Loose)
_REVIEW = Kind("SubjectAccessReview", "authorization.k8s.io/v1", "subjectaccessreviews", False, _Loose)
_PARTS: tuple[tuple[Kind[Object], str], ...] = (
    (_ACCOUNT, shipped.AGENT),
    (_ACCOUNT, shipped.NODE_DRIVER),
    (_DEPLOYMENT, shipped.AGENT),
    (kinds.DAEMON_SET, shipped.NODE_DRIVER),
)


async def gather(api: RestClient) -> ClusterFacts:
    """Raises ApiError or Unavailable if the server does not even tell its version."""
    try:
        version = decode(await api.read("/version"), _Version).git_version
        major, minor = map(int, re.findall(r"\d+", version)[:2])
    except (msgspec.DecodeError, ValueError):
        raise Unavailable("what answers is not a Kubernetes API server") from None
    async with asyncio.TaskGroup() as tasks:
        leader = tasks.create_task(_tried(_leader(api)))
        nodes = tasks.create_task(_tried(_nodes(api)))
        absent = await _tried(_absent(api))
        return ClusterFacts(
            version,
            (major, minor),
            deployed=isinstance(absent, Unread) or len(absent) < len(_PARTS),
            serves_dra=await _tried(_serves_dra(api)),
            gates=await _tried(_gates(api)),
            absent=absent,
            rights=await _tried(_rights(api, (major, minor))),
            definitions=await _tried(_definitions(api)),
            device_class=await _tried(api.get(kinds.CLASS, ("", names.DEVICE_CLASS))),
            policies=await _tried(_policies(api)),
            leader=await leader,
            nodes=await nodes,
        )
    raise AssertionError


async def _tried(look: Awaitable[T]) -> T | Unread:
    try:
        return await look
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
    return {name: on == "1" for name, on in _GATE.findall((await api.read("/metrics")).decode(errors="replace"))}


async def _absent(api: RestClient) -> list[str]:
    return [f"{kind.name} {name}" for kind, name in _PARTS if not await api.get(kind, (names.NAMESPACE, name))]


async def _rights(api: RestClient, release: tuple[int, int]) -> dict[Right, bool]:
    async def allowed(right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        asked = {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
        spec = {
            "user": f"system:serviceaccount:{names.NAMESPACE}:{right.account}",
            "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{names.NAMESPACE}"],
            "resourceAttributes": asked | {"name": right.name, "namespace": right.namespace},
        }
        return bool((await api.create(_REVIEW, {"metadata": {}, "spec": spec})).status.get("allowed"))

    wanted = [*shipped.RIGHTS, *(shipped.RIGHTS_FROM_1_36 if release >= (1, 36) else ())]
    wanted += shipped.SCALING_RIGHTS if await _scales(api) else ()
    answers: list[bool] = []
    for start in range(0, len(wanted), 16):
        answers += await asyncio.gather(*map(allowed, wanted[start : start + 16]))
    return dict(zip(wanted, answers, strict=True))


async def _scales(api: RestClient) -> bool:
    """By the agent's environment, as its Deployment and the ConfigMaps that it names set it."""
    agent, settings = await api.get(_DEPLOYMENT, (names.NAMESPACE, shipped.AGENT)), dict[str, str]()
    for container in agent.spec["template"]["spec"]["containers"] if agent else ():
        for source in (each["configMapRef"] for each in container.get("envFrom", ()) if "configMapRef" in each):
            found = await api.get(kinds.CONFIG_MAP, (names.NAMESPACE, source["name"]))
            settings |= found.data if found else {}
        settings |= {each["name"]: each.get("value", "") for each in container.get("env", ())}
    return settings.get("MOORLINE_SCALING", "").lower() in ("1", "true", "t", "yes", "y", "on")


async def _definitions(api: RestClient) -> dict[str, bool]:
    def works(crd: _Loose) -> bool:
        conditions = {each["type"]: each["status"] for each in crd.status.get("conditions") or ()}
        served = {f"{crd.spec['group']}/{each['name']}" for each in crd.spec["versions"] if each["served"]}
        return conditions.get("Established") == "True" and names.API_VERSION in served

    return {name: works(crd) for name in shipped.DEFINITIONS if (crd := await api.get(_DEFINITION, ("", name)))}


async def _policies(api: RestClient) -> dict[str, Policy]:
    bindings = [each.spec for each in await _all(api, _BINDING)]
    denying = {spec.get("policyName") for spec in bindings if "Deny" in spec.get("validationActions", ())}
    return {
        each.name: Policy(each.spec.get("failurePolicy") == "Fail", each.name in denying)
        for each in await _all(api, _POLICY)
    }


async def _leader(api: RestClient) -> Leader:
    """A renewal that looks old may come from a slow clock, so the Lease is then watched for two renewals."""
    first = lease = await api.get(_LEASE, (names.NAMESPACE, shipped.AGENT))
    if not first or not (holder := first.spec.get("holderIdentity")):
        return Leader("", renewing=False)
    seconds = min(60, first.spec.get("leaseDurationSeconds", 0))
    with contextlib.suppress(KeyError):
        if abs(time.time() - datetime.datetime.fromisoformat(first.spec["renewTime"]).timestamp()) < seconds:
            return Leader(holder, renewing=True)
    deadline = time.monotonic() + seconds / 3
    while lease == first and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
        lease = await api.get(_LEASE, first.key)
    return Leader(lease.spec.get("holderIdentity", "") if lease else "", renewing=lease != first)


async def _nodes(api: RestClient) -> list[NodeEntry]:
    return node_entries(await _all(api, kinds.NODE), await _all(api, kinds.SLICE))


async def _all(api: RestClient, kind: Kind[S]) -> list[S]:
    """A cluster that does not serve the kind has none."""
    try:
        return (await api.list(kind)).objects
    except ApiError as error:
        if error.status != NOT_FOUND:
            raise
        return []
