"""Keeps the EndpointSlices of the Services that name a secondary network. It changes only slices of its own."""

import contextlib

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.endpoints.slices import Choice, addresses_on, choice_of, is_published, slices_of
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.services import MANAGED_BY, SERVICE_NAME, EndpointSlice, Service


class NetworkEndpoints:
    def __init__(self, cluster: Cluster, events: EventRecorder, clock: Clock) -> None:
        self._cluster = cluster
        self._events = events
        self._choices: dict[str, dict[str, Choice]] = {}
        """By namespace and Service."""
        self._warned: dict[Key, str] = {}
        self._controller = Controller("the endpoints of Service", self._reconcile, clock, workers=4)
        self._slices_of = cluster.informer.index(kinds.ENDPOINT_SLICE, _service_of)
        cluster.informer.listen(kinds.SERVICE, self._on_service)
        cluster.informer.listen(kinds.ENDPOINT_SLICE, self._on_slice)
        cluster.informer.listen(kinds.POD, self._on_pod, existing=False)
        cluster.informer.listen(kinds.CLAIM, self._on_claim, existing=False)

    async def run(self) -> None:
        await self._controller.run()

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        service = new or old
        assert service
        choices = self._choices.pop(service.namespace, {})
        choices.pop(service.name, None)
        with contextlib.suppress(ValueError):  # the reconcile says why
            if new and (choice := choice_of(new)):
                choices[new.name] = choice
        if choices:
            self._choices[service.namespace] = choices
        self._controller.add(service.key)

    def _on_slice(self, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        for key in {key for piece in (old, new) if piece for key in _service_of(piece)}:
            self._controller.add(key)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)) if self._choices else ():
            for name, choice in self._choices.get(pod.namespace, {}).items():
                if choice.selector.matches(pod.metadata.labels):
                    self._controller.add((pod.namespace, name))

    def _on_claim(self, _old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new and new.namespace in self._choices:
            for key in self._cluster.pods_using[new.key]:
                self._on_pod(None, self._cluster.pod(key))

    async def _reconcile(self, key: Key) -> None:
        cluster = self._cluster
        wanted = {piece.key: piece for piece in await self._wanted(key)}
        present = cluster.informer.of(kinds.ENDPOINT_SLICE)
        for piece in wanted.values():
            body = plain(piece) | {"ports": piece.ports}
            if (old := present.get(piece.key)) is None:
                await cluster.create(kinds.ENDPOINT_SLICE, body)
            elif _contents(old) != _contents(piece):
                body["metadata"]["labels"] = dict.fromkeys(old.metadata.labels) | piece.metadata.labels
                await cluster.update(kinds.ENDPOINT_SLICE, old, body)
        for old in [present[other] for other in self._slices_of[key] - wanted.keys()]:
            await cluster.client.delete(kinds.ENDPOINT_SLICE, old)
            cluster.informer.drop(kinds.ENDPOINT_SLICE, old)

    async def _wanted(self, key: Key) -> list[EndpointSlice]:
        cluster = self._cluster
        service = cluster.informer.of(kinds.SERVICE).get(key)
        warned = self._warned.pop(key, None)
        try:
            choice = choice_of(service) if service and not service.metadata.deletion_timestamp else None
            return self._slices(service, choice) if service and choice else []
        except ValueError as error:
            assert service
            self._warned[key] = message = f"The Service gets no addresses of a secondary network: {error}."
            if message != warned:
                await self._events.warning(service, "NoNetworkEndpoints", message)
            return []

    def _slices(self, service: Service, choice: Choice) -> list[EndpointSlice]:
        """Raises ValueError if the Service selects ready pods, and none of them is on its network."""
        cluster = self._cluster
        neighbours = cluster.state.pods.in_namespace(service.namespace).values()
        keys = sorted((one.namespace, one.name) for one in neighbours if choice.selector.matches(one.labels))
        pods = [pod for pod in map(cluster.pod, keys) if pod and is_published(service, pod)]
        addresses = [(pod, one) for pod in pods for one in addresses_on(choice.network, pod, cluster.claims_of(pod))]
        if not addresses and any(pod.is_ready for pod in pods):
            raise ValueError(f"none of its ready pods has an address on a network named {choice.network!r:.300}")
        return list(slices_of(service, addresses))


def _service_of(piece: EndpointSlice) -> list[Key]:
    labels = piece.metadata.labels
    is_ours = labels.get(MANAGED_BY) == names.ENDPOINTS_MANAGER
    return [(piece.namespace, labels.get(SERVICE_NAME, ""))] if is_ours else []


def _contents(piece: EndpointSlice) -> object:
    return piece.metadata.labels, piece.metadata.owner_references, piece.endpoints, piece.ports
