"""A pod's hold on a node, its devices, its addresses and its volumes, from the decision until the bind."""

from collections.abc import Callable

from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.pods import Pod
from moorline_scheduling.cache.volumes import VolumeBinding


class Reservation:
    """Ends in exactly one of commit and release; later calls do nothing. Leaving a `with` block releases it."""

    def __init__(
        self,
        pod: Pod,
        node: str,
        claims: tuple[ResourceClaim, ...],
        volumes: tuple[VolumeBinding, ...],
        end: Callable[["Reservation", bool], None],
    ) -> None:
        self.pod = pod
        self.node = node
        self.claims = claims
        """As they are to be written."""
        self.volumes = volumes
        """The pod's volume claims that are yet to be bound."""
        self.is_active = True
        self._end = end

    def commit(self) -> None:
        """Makes the hold lasting. Call it once the pod is bound and its written claims have been put in the state."""
        if self.is_active:
            self._end(self, True)

    def release(self) -> None:
        if self.is_active:
            self._end(self, False)

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
