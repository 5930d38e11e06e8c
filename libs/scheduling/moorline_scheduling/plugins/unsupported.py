"""Rejects a pod that uses a feature which Moorline does not implement, and holds back one with scheduling gates."""

from moorline_model import names
from moorline_model.k8s.gangs import gang_markers
from moorline_model.k8s.pods import INLINE_DISKS
from moorline_model.multus.managed_pods import asks_for_networks
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework.interface import CycleState, Plugin


def _pre_filter(cycle: CycleState) -> None:
    pod = cycle.pod
    if asks_for_networks(pod) and not pod.networks_claim:
        raise PodRejected.invalid(
            f"the annotation {names.MULTUS_NETWORKS} works only for a pod that was created in a namespace with the "
            f"label {names.MANAGED}=true. Elsewhere, `moorline convert` turns it into claims"
        )
    if marker := next(gang_markers(pod), None):
        raise PodRejected.invalid(f"{marker} (gang scheduling) is not supported")
    for volume in pod.spec.volumes:
        for attribute, field in INLINE_DISKS.items():
            if getattr(volume, attribute):
                reason = f"volume {volume.name!r}: an inline {field} is not supported; use a volume claim"
                raise PodRejected.invalid(reason)
    if pod.spec.scheduling_gates:
        raise PodRejected.pending(ReasonCode.GATED, ", ".join(gate.name for gate in pod.spec.scheduling_gates))


# Only a change to the pod itself removes a gate, and that queues the pod again.
PLUGIN = Plugin(name="Unsupported", pre_filter=_pre_filter, wakes_on={ReasonCode.GATED: frozenset()})
