"""What Moorline needs from a cluster's API. It is cut low, so that the adapters hold no logic of their own."""

import builtins
from collections.abc import AsyncIterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from moorline_common.errors import Conflict, RemoteError
from moorline_model.codec import Json
from moorline_model.k8s.claims import DeviceStatus, ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
FORBIDDEN, NOT_FOUND, CONFLICT, EXPIRED, INVALID, THROTTLED = 403, 404, 409, 410, 422, 429
FIELD_MANAGER = "moorline"
"""Marks our binds and allocations, so that the API server does not ask our own webhook about them."""


class ApiError(RemoteError):
    """The server said no, and nothing was written."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ApiConflict(ApiError, Conflict):
    """The object has changed since it was read, or already exists."""


def api_error(status: int, message: str) -> ApiError:
    """Returns the error for an HTTP status."""
    return (ApiConflict if status == CONFLICT else ApiError)(status, message)


class Listing(NamedTuple, Generic[T]):
    objects: list[T]
    version: str


class Change(NamedTuple, Generic[T]):
    object: T | None
    """None for a mere bookmark."""
    deleted: bool
    version: str


class KubeClient(Protocol):
    """One cluster's API. A call raises ApiError, or else Unavailable, after which a write may still land.

    In a body or a patch, a value that is never patched in part may be given as a Record.
    """

    async def served(self, kind: Kind[T]) -> Kind[T] | None:
        """Returns the kind in the version and under the plural that the cluster prefers, if it has it."""

    async def list(self, kind: Kind[T], *, node: str = "") -> Listing[T]:
        """Lists the objects of a kind. `node` narrows a list of pods or slices."""

    def watch(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        """Yields the changes after `version`. It may end at any time, and raises EXPIRED if that version is too old."""

    def missed(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        """Yields the changes after the version, and ends once it has come to the present. It fails as `watch` does."""

    async def get(self, kind: Kind[T], key: Key) -> T | None: ...

    async def create(self, kind: Kind[T], body: Json) -> T: ...

    async def update(self, kind: Kind[T], key: Key, patch: Json, *, status: bool = False) -> T:
        """Applies a JSON merge patch. A `resourceVersion` in its metadata is a precondition."""

    async def apply(self, kind: Kind[T], body: Json, current: T | None) -> T:
        """Applies the body on the server, and takes the fields that others have set.

        It only creates if `current` is None, and otherwise only changes that UID. Raises ApiConflict if it cannot.
        """

    async def contents(self, namespace: str) -> builtins.list[tuple[str, Object]]:
        """Returns some objects of each kind that the namespace holds, each with the name of its kind."""

    async def set_device_statuses(self, claim: ResourceClaim, statuses: Sequence[DeviceStatus]) -> ResourceClaim:
        """Replaces `status.devices` with a list that changes or appends entries. The others keep their very bytes.

        Raises ApiConflict if the claim has changed.
        """

    async def scale(self, kind: Kind[T], target: T, replicas: int) -> str:
        """Sets the replicas, and returns the new version. Raises ApiConflict if `target` has changed."""

    async def bind(self, pod: Pod, node: str, annotations: dict[str, str] | None = None) -> None:
        """Binds the pod, and adds the annotations in the same write. Raises ApiConflict if the pod has changed."""

    async def evict(self, pod: Pod) -> None:
        """Deletes the pod if its PodDisruptionBudget allows that, and otherwise raises ApiError."""

    async def delete(
        self, kind: Kind[T], target: T, *, unchanged: bool = False, force: bool = False, foreground: bool = False
    ) -> None:
        """Deletes that UID only, and with `unchanged` only that version. An absent object is no error.

        In the `foreground`, the object stays until all that it owns is gone.
        """


def guarded(target: Object, patch: Json) -> Json:
    """Returns the patch with a precondition, so that it applies only to this version of the object."""
    return patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": target.metadata.resource_version}}


def applied(body: Json, current: Object | None) -> Json:
    """Returns the body with the precondition of `apply`. No object has version 1, and an absent one has no version."""
    precondition = {"uid": current.uid} if current else {"resourceVersion": "1"}
    return body | {"metadata": body["metadata"] | precondition}


def delete_options(target: Object, *, unchanged: bool, force: bool, foreground: bool = False) -> Json:
    version = {"resourceVersion": target.metadata.resource_version} if unchanged else {}
    options: Json = {"propagationPolicy": "Foreground"} if foreground else {}
    return options | {"preconditions": {"uid": target.uid, **version}} | ({"gracePeriodSeconds": 0} if force else {})


def binding(pod: Pod, node: str, annotations: dict[str, str] | None) -> Json:
    metadata = {"name": pod.name, "uid": pod.uid, "resourceVersion": pod.metadata.resource_version}
    marks = {"annotations": annotations} if annotations else {}
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": metadata | marks,
        "target": {"kind": "Node", "name": node},
    }
