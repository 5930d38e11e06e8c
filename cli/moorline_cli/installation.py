"""The objects that make up an installation, as the commands that look after one read them."""

from moorline_kube.client import KubeClient
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind


class Secret(Object, frozen=True):
    UNREAD = None
    data: dict[str, str] = {}


class Untyped(Object, frozen=True):
    """An object with the whole of its spec and status, as JSON."""

    spec: Json = {}
    status: Json = {}


SECRET = Kind("Secret", "v1", "secrets", namespaced=True, type=Secret)
DEPLOYMENT, STATEFUL_SET, DAEMON_SET = (
    Kind(name, "apps/v1", f"{name.lower()}s", namespaced=True, type=Untyped)
    for name in ("Deployment", "StatefulSet", "DaemonSet")
)


async def nodes_that_are_down(client: KubeClient) -> set[str]:
    return {node.name for node in (await client.list(kinds.NODE)).objects if not node.is_ready}
