"""The cluster's durable nominations, in the ConfigMaps `moorline-nominations-N`."""

from typing import Literal, TypeAlias

from moorline_agent.records.pages import PagedRecord
from moorline_kube.client import KubeClient
from moorline_model.codec import Record
from moorline_model.k8s.claims import DeviceClass, ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.network.mentions import Mention
from moorline_scheduling.cache.volumes import VolumeBinding

Stage: TypeAlias = Literal["victims", "volumes", "devices"]
Removal: TypeAlias = Literal["preempt", "replace", "replace-unready", "await"]
"""How a victim is made to leave. One that is only awaited is leaving for another reason."""


class Victim(Record, frozen=True):
    pod: Key
    uid: str
    node: str
    removal: Removal


class Nomination(Record, frozen=True, omit_defaults=False):
    """What an unbound pod holds on its node, and what it waits for."""

    pod: Key
    uid: str
    node: str
    stage: Stage
    since: float
    claims: tuple[ResourceClaim, ...] = ()
    """With the devices and addresses that they are to get."""
    volumes: tuple[VolumeBinding, ...] = ()
    victims: tuple[Victim, ...] = ()
    classes: tuple[DeviceClass, ...] = ()
    mentions: tuple[Mention, ...] = ()
    """These and the classes came with a fleet pod."""
    version: Literal[1] = 1


def nomination_record(client: KubeClient, namespace: str) -> PagedRecord[Nomination]:
    """Returns the record, whose keys are the pods' UIDs."""
    return PagedRecord(client, namespace, "moorline-nominations", Nomination)
