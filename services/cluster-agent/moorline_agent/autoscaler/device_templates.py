"""Writes the status of each DeviceTemplate: whether new nodes can be described by it."""

from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_model.codec import plain
from moorline_model.k8s.clusterapi import DeviceTemplate
from moorline_model.k8s.readiness import ready_status
from moorline_model.node_groups.templates import template_nics

_PAUSE_SECONDS = 0.5


class DeviceTemplateStatusWriter:
    """Several agents may share a management cluster. All reach the same verdict, so none undoes another."""

    def __init__(self, capi: ClusterApiWatcher, clock: Clock) -> None:
        self._capi = capi
        self._clock = clock
        self._controller = PeriodicController(
            "the DeviceTemplates' status", self._reconcile, clock, period=None, pause=_PAUSE_SECONDS
        )
        capi.on_change(self._controller.trigger)

    async def run(self) -> None:
        await self._controller.run()

    async def _reconcile(self) -> None:
        groups = {group.key for group in self._capi.all_groups() if not group.is_owned}
        for template in self._capi.device_templates():
            reason, message = _verdict(template, has_group=template.key in groups)
            status = ready_status(
                template,
                template.status,
                is_ready=not message,
                reason=reason,
                message=message,
                now=self._clock.timestamp(),
            )
            if status != plain(template.status):
                await self._capi.set_status(template, status)


def _verdict(template: DeviceTemplate, *, has_group: bool) -> tuple[str, str]:
    """Returns the condition's reason, and what is wrong, if anything is."""
    _, problems = template_nics(template)
    if problems:
        return "Refused", problems[0]
    if not has_group:
        return "NoNodeGroup", "no MachineDeployment, MachineSet or MachinePool has this name and namespace"
    return "Applied", ""
