"""A submitted pod, with the objects that it names and that travel with it to whichever cluster gets it."""

from moorline_model.codec import Json, Record
from moorline_model.k8s.claims import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.network.mentions import Mention

MAX_OBJECT_BYTES = 256 << 10
"""The size limit of one submitted object, as JSON."""


class PodBundle(Record, frozen=True):
    pod: Json
    claims: tuple[ResourceClaim, ...] = ()
    templates: tuple[ResourceClaimTemplate, ...] = ()
    classes: tuple[DeviceClass, ...] = ()
    mentions: tuple[Mention, ...] = ()
    """The VLAN ids and addresses that other submitted objects name, which the pod must therefore not be given."""
