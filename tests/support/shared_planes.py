"""Lends one control plane to test after test, as long as that is safe.

Between tests the workloads, devices and nodes are deleted. A plane is thrown away instead if a test has changed how it
behaves: its processes, API types, admission, permissions or namespaces.
"""

import contextlib
import json

from moorline_model import names
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.waiting import until

_CONTENTS = (
    "deployments,statefulsets,daemonsets,jobs,replicasets,controllerrevisions,pods,resourceclaims,"
    "resourceclaimtemplates,resourceslices,deviceclasses,nodes,configmaps,leases,events,poddisruptionbudgets"
)
_SETTINGS = (
    "customresourcedefinitions,validatingadmissionpolicies,validatingadmissionpolicybindings,roles,rolebindings,"
    "clusterrolebindings,namespaces,resourcequotas,limitranges,priorityclasses,storageclasses,persistentvolumes,"
    "mutatingwebhookconfigurations,validatingwebhookconfigurations"
)


class SharedPlanes:
    def __init__(self, new_folder):
        self._new_folder = new_folder
        self._running = contextlib.ExitStack()
        self._idle = None

    @contextlib.contextmanager
    def lend(self, install=None):
        """Yields an empty plane on which `install` has been called."""
        shared, self._idle = self._idle, None
        if shared is None or shared.install is not install:
            self.close()
            shared = _Shared(self._running.enter_context(ControlPlane.running(self._new_folder())), install)
        yield shared.plane
        if shared.is_unchanged():
            until(shared.empty)
            self._idle = shared
        else:
            self.close()

    def close(self):
        self._running.close()


class _Shared:
    def __init__(self, plane, install):
        self.plane, self.install = plane, install
        plane.apply(o.make("v1", "Namespace", names.NAMESPACE))
        if install:
            install(plane)
        self._settings = self._read_settings()
        self._own = {each["metadata"]["uid"] for each in plane.get(_CONTENTS, "-A")}

    def is_unchanged(self):
        alive = all(child.process.poll() is None for child in self.plane.children.values())
        return alive and self._read_settings() == self._settings and not self._has_subnets()

    def empty(self):
        """Deletes what tests have made. Returns True once nothing was left to delete."""
        left = [each for each in self.plane.get(_CONTENTS, "-A") if self._is_from_a_test(each)]
        if left:
            text = json.dumps({"apiVersion": "v1", "kind": "List", "items": left})
            self.plane.attempt("delete", "-f", "-", "--force", "--grace-period=0", "--wait=false", text=text)
            self.plane.attempt("patch", "-f", "-", "--type=merge", "-p", '{"metadata":{"finalizers":null}}', text=text)
        return not left

    def _has_subnets(self):
        return bool(self.plane.attempt("get", "subnets", "-o", "name").stdout)

    def _is_from_a_test(self, value):
        metadata = value["metadata"]
        is_kubernetes_own = metadata.get("namespace", "").startswith("kube-") or metadata["name"] == "kube-root-ca.crt"
        return metadata["uid"] not in self._own and not is_kubernetes_own

    def _read_settings(self):
        objects = (each["metadata"] for each in self.plane.get(_SETTINGS, "-A"))
        return set(self.plane.children), {(each["uid"], each.get("generation")) for each in objects}
