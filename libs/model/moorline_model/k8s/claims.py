"""`resource.k8s.io/v1` classes, claims and allocations: what pods ask for and what they got."""

from typing import Annotated

from msgspec import Meta, field

from moorline_model.codec import Json
from moorline_model.k8s.meta import Api, Condition, DnsLabel, Object, ObjectMeta, Open
from moorline_model.k8s.nodes import NodeSelector, Toleration
from moorline_model.k8s.quantity import Quantity

MAX_RESULTS = 32


class Cel(Api, frozen=True):
    expression: Annotated[str, Meta(max_length=10240)]


class Selector(Api, frozen=True):
    cel: Cel | None = None


class Opaque(Api, frozen=True):
    driver: str
    parameters: Json


class Config(Api, frozen=True):
    opaque: Opaque | None = None
    requests: tuple[str, ...] = ()
    source: str | None = None


class ClassSpec(Api, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[Config, ...] = ()
    extended_resource_name: str | None = None


class DeviceClass(Object, frozen=True):
    spec: ClassSpec = ClassSpec()


class CapacityRequests(Api, frozen=True):
    requests: dict[str, Quantity] = {}


class Exactly(Api, frozen=True):
    """A request's `exactly`, or one entry of its `firstAvailable`, which also has a name."""

    device_class_name: str
    name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=1)] = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = CapacityRequests()


class Request(Api, frozen=True):
    name: DnsLabel
    exactly: Exactly | None = None
    first_available: tuple[Exactly, ...] = ()

    @property
    def alternatives(self) -> list[tuple[str, Exactly]]:
        """Returns each way to meet the request, under the name that its allocation results carry."""
        if self.exactly:
            return [(self.name, self.exactly)]
        return [(f"{self.name}/{subrequest.name}", subrequest) for subrequest in self.first_available]


class Constraint(Api, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str | None = None
    distinct_attribute: str | None = None


def applies(requests: tuple[str, ...], alternative: str) -> bool:
    """Returns whether a constraint or config that lists `requests` covers `request` or `request/subrequest`."""
    return not requests or alternative in requests or alternative.partition("/")[0] in requests


class DeviceClaim(Api, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Config, ...] = ()


class ClaimSpec(Api, frozen=True):
    devices: DeviceClaim = DeviceClaim()

    @property
    def class_names(self) -> set[str]:
        return {exactly.device_class_name for request in self.devices.requests for _, exactly in request.alternatives}


class Result(Open, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    share_id: str | None = field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    skip_node_operations: tuple[str, ...] = ()


class AllocatedDevices(Open, frozen=True):
    results: tuple[Result, ...] = ()
    config: tuple[Config, ...] = ()


class Allocation(Open, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None
    allocation_timestamp: str | None = None


class Consumer(Open, frozen=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class NetworkData(Open, frozen=True):
    interface_name: str = ""
    ips: tuple[str, ...] = ()
    hardware_address: str = ""


class DeviceStatus(Open, frozen=True):
    driver: str
    pool: str
    device: str
    share_id: str | None = field(default=None, name="shareID")
    conditions: tuple[Condition, ...] | None = None
    """The API server writes null for none."""
    data: Json | None = None
    network_data: NetworkData | None = None


class ClaimState(Open, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimState = ClaimState()


class TemplateSpec(Api, frozen=True):
    spec: ClaimSpec
    metadata: ObjectMeta = ObjectMeta()


class ResourceClaimTemplate(Object, frozen=True, kw_only=True):
    spec: TemplateSpec

    def instance(self, name: str) -> ResourceClaim:
        """Returns the claim that this template makes, under the given name."""
        source = self.spec.metadata
        metadata = ObjectMeta(name, self.namespace, labels=source.labels, annotations=source.annotations)
        return ResourceClaim(metadata, self.spec.spec)
