"""Works out the EndpointSlices of a Service that names a secondary network. Pure."""

import ipaddress
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from moorline_model import names
from moorline_model.codec import Json, digest
from moorline_model.k8s import services
from moorline_model.k8s.claims import NetworkData, ResourceClaim
from moorline_model.k8s.meta import LabelSelector, ObjectMeta, OwnerReference, parse_selector
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.services import EndpointSlice, Service, ServicePort
from moorline_model.network.addresses import format_address
from moorline_model.network.cni import Interface
from moorline_model.network.holdings import leased_interfaces, reported_interfaces, status_entries, wiring_of

_MOST_ENDPOINTS = 1000
"""In one slice."""


class Choice(NamedTuple):
    """What a Service's annotations ask for."""

    network: str
    selector: LabelSelector


def choice_of(service: Service) -> Choice | None:
    """Returns None for a Service that has neither annotation. Raises ValueError if it cannot have what it asks for."""
    annotations = service.metadata.annotations
    network, selector = (annotations.get(key) for key in (names.SERVICE_NETWORK, names.SERVICE_SELECTOR))
    if network is None and selector is None:
        return None
    if not (network and network.strip() and selector and selector.strip()):
        raise ValueError(f"it needs both annotations, {names.SERVICE_NETWORK} and {names.SERVICE_SELECTOR}")
    if service.spec.cluster_ip != "None":
        raise ValueError("it must be headless, with `clusterIP: None`, since nodes may not reach that network")
    if service.spec.selector:
        raise ValueError("it must have no `spec.selector`, or Kubernetes adds the pods' primary addresses")
    return Choice(network.strip(), parse_selector(selector))


def addresses_on(network: str, pod: Pod, claims: Iterable[ResourceClaim]) -> Iterator[str]:
    """Yields the pod's addresses on the network of a definition, a claim, a claim's template or a config's `name`."""
    definition = network if "/" in network else f"{pod.namespace}/{network}"
    templates = {entry.name: entry.resource_claim_template_name for entry in pod.spec.resource_claims}
    for claim in claims:
        is_named = network in (claim.name, *(templates.get(entry) for entry in pod.entries_of(claim.name)))
        reported = reported_interfaces(claim)
        for attachment, interface in wiring_of(claim):
            if not attachment.standby and (is_named or _is_on(interface, network, definition)):
                leased = [one.address for one in attachment.addresses]
                own_ipam = reported.get(attachment.interface, NetworkData()).ips
                yield from (address.partition("/")[0] for address in leased or own_ipam)
    for entry in status_entries(pod):
        if entry.interface not in leased_interfaces(pod) and "/".join(entry.definition(pod.namespace)) == definition:
            yield from map(format_address, entry.addresses)


def _is_on(interface: Interface | None, network: str, definition: str) -> bool:
    if interface and interface.definition:
        return interface.definition.name == definition
    return interface is not None and interface.config.get("name") == network


def slices_of(service: Service, addresses: Iterable[tuple[Pod, str]]) -> Iterator[EndpointSlice]:
    """Yields a slice for each IP family and set of ports, and more if one is full."""
    groups: dict[str, tuple[str, tuple[Json, ...], dict[str, Json]]] = {}
    for pod, address in addresses:
        parsed = ipaddress.ip_address(address)
        family = f"IPv{parsed.version}"
        is_refused = parsed.is_link_local or parsed.is_loopback or parsed.is_unspecified or parsed.is_multicast
        if not is_refused and family in (service.spec.ip_families or (family,)):
            ports = tuple(filter(None, (_port(port, pod) for port in service.spec.ports)))
            endpoints = groups.setdefault(digest((family, ports))[:8], (family, ports, {}))[2]
            endpoints.setdefault(address, _endpoint(service, pod, address))
    for suffix, (family, ports, endpoints) in groups.items():
        ordered = [endpoints[address] for address in sorted(endpoints)]
        for number, start in enumerate(range(0, len(ordered), _MOST_ENDPOINTS)):
            metadata = _metadata(service, f"{service.name}-{suffix}-{number}")
            yield EndpointSlice(metadata, family, tuple(ordered[start : start + _MOST_ENDPOINTS]), ports)


def is_published(service: Service, pod: Pod) -> bool:
    """Returns whether the pod's addresses are to be given out."""
    if pod.finished or not pod.spec.node_name:
        return False
    return service.spec.publish_not_ready_addresses or (pod.is_ready and not pod.metadata.deletion_timestamp)


def _metadata(service: Service, name: str) -> ObjectMeta:
    labels = {services.SERVICE_NAME: service.name, services.MANAGED_BY: names.ENDPOINTS_MANAGER, services.HEADLESS: ""}
    owner = OwnerReference(kind="Service", name=service.name, uid=service.uid, controller=True, api_version="v1")
    return ObjectMeta(name, service.namespace, labels=service.metadata.labels | labels, owner_references=(owner,))


def _endpoint(service: Service, pod: Pod, address: str) -> Json:
    endpoint = {
        "addresses": [address],
        "conditions": {"ready": True},
        "nodeName": pod.spec.node_name,
        "targetRef": {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
    }
    has_own_name = pod.spec.hostname and pod.spec.subdomain == service.name
    is_member = pod.controller and pod.controller.kind == "StatefulSet" and pod.spec.hostname
    return endpoint | {"hostname": pod.spec.hostname} if has_own_name or is_member else endpoint


def _port(port: ServicePort, pod: Pod) -> Json | None:
    """Returns the port as the pod has it, or None if it has none of that name."""
    number = port.target_port or port.port
    if isinstance(number, str):
        named = (one for container in (*pod.spec.containers, *pod.spec.init_containers) for one in container.ports)
        number = next((one.container_port for one in named if (one.name, one.protocol) == (number, port.protocol)), 0)
    protocols = {"protocol": port.protocol} | ({"appProtocol": port.app_protocol} if port.app_protocol else {})
    return {"name": port.name, "port": number} | protocols if number else None
