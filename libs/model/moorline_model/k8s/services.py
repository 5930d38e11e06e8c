"""Services and their EndpointSlices."""

from msgspec import field

from moorline_model.codec import Json
from moorline_model.k8s.meta import Object, Open

MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
SERVICE_NAME = "kubernetes.io/service-name"
HEADLESS = "service.kubernetes.io/headless"


class ServicePort(Open, frozen=True):
    port: int
    name: str = ""
    protocol: str = "TCP"
    app_protocol: str = ""
    target_port: int | str = 0


class ServiceSpec(Open, frozen=True):
    cluster_ip: str = field(default="", name="clusterIP")
    selector: dict[str, str] = {}
    ports: tuple[ServicePort, ...] = ()
    ip_families: tuple[str, ...] = ()
    publish_not_ready_addresses: bool = False


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()


class EndpointSlice(Object, frozen=True):
    address_type: str = ""
    endpoints: tuple[Json, ...] = ()
    ports: tuple[Json, ...] = ()
