"""KubeVirt's objects, as far as they say which pod runs which VM."""

from moorline_model.k8s.meta import Object, Open, OwnerReference

GROUP = "kubevirt.io"
VM, INSTANCE = "VirtualMachine", "VirtualMachineInstance"
MIGRATION_UID = f"{GROUP}/migrationJobUID"
"""Label on the target pod of a live migration."""
MIGRATION_NAME = f"{GROUP}/migrationJobName"
"""Annotation on the same."""
_FINAL_PHASES = ("Succeeded", "Failed")


class VirtualMachine(Object, frozen=True):
    UNREAD = None


class Progress(Open, frozen=True):
    """A status. Only KubeVirt can write one."""

    phase: str = ""
    node_name: str = ""

    @property
    def has_ended(self) -> bool:
        return self.phase in _FINAL_PHASES


class VirtualMachineInstance(Object, frozen=True):
    status: Progress = Progress()


class MigrationSpec(Open, frozen=True):
    vmi_name: str = ""


class Migration(Object, frozen=True):
    spec: MigrationSpec = MigrationSpec()
    status: Progress = Progress()


def controller_of(subject: Object, *kinds: str) -> OwnerReference | None:
    """Returns the object's controller if that is of one of these kinds of KubeVirt's."""
    owner = subject.controller
    return owner if owner and owner.kind in kinds and owner.api_version.startswith(f"{GROUP}/") else None


def poses_as_launcher(pod: Object) -> bool:
    """Returns whether the pod says that it runs a VM. Whoever can make a pod can have it say so."""
    labels = pod.metadata.labels
    return labels.get(GROUP) == "virt-launcher" or MIGRATION_UID in labels or bool(controller_of(pod, INSTANCE))


def bridged_links(interface: str) -> tuple[str, str]:
    """Returns what the bridge binding renames a pod's interface to, and the name of the bridge that it puts it in.

    It leaves a dummy link under the old name.
    """
    stem = interface.removeprefix("pod")
    return f"{stem}-nic", f"k6t-{stem}"
