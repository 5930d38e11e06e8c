"""A simulated cluster's API, for its node drivers."""

from typing import Literal

from moorline_model.codec import Json, Record
from moorline_model.k8s.meta import Key


class ApiCall(Record, frozen=True):
    verb: Literal["list", "watch", "get", "create", "update", "update-status", "apply", "bind", "delete", "contents"]
    kind: str
    key: Key = ("", "")
    body: Json = {}


class ApiResult(Record, frozen=True):
    status: int = 200
    message: str = ""
    objects: tuple[Json, ...] = ()
    deleted: tuple[bool, ...] = ()
    version: str = ""
    more: bool = False
