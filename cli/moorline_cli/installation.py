"""The objects that make up an installation, as the commands that look after one read them."""

from moorline_kube.client import KubeClient
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind

HUB_NAMESPACE = "moorline-hub"


class Secret(Object, frozen=True):
    UNREAD = None
    data: dict[str, str] = {}


class Workload(Object, frozen=True):
    """A workload with the whole of its spec, so that it can be copied."""

    spec: Json = {}
    status: Json = {}


SECRET = Kind("Secret", "v1", "secrets", namespaced=True, type=Secret)
DEPLOYMENT, STATEFUL_SET, DAEMON_SET = (
    Kind(name, "apps/v1", f"{name.lower()}s", namespaced=True, type=Workload)
    for name in ("Deployment", "StatefulSet", "DaemonSet")
)


async def nodes_that_are_down(client: KubeClient) -> set[str]:
    nodes = (await client.list(kinds.NODE)).objects
    ready = ("Ready", "True")
    return {node.name for node in nodes if ready not in ((one.type, one.status) for one in node.status.conditions)}
