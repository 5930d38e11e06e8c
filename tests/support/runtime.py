"""Stands in for a container runtime: it calls an NRI plugin, and runs the hooks of CDI specs.

It speaks the wire format by hand, not through the driver's code. tests/node/test_kubelet.py uses the real containerd.
"""

import contextlib
import itertools
import json
import os
import queue
import socket
import struct
import subprocess
import threading

from moorline_node_driver.protos import nri_pb2 as nri

RUN, STOP = 1, 2


class Runtime:
    def __init__(self, socket_path, cdi_dir, root="", version="2.1.0"):
        """`root` is where the paths in a CDI spec are to be found."""
        self.path, self.cdi_dir, self.root, self.version = socket_path, cdi_dir, root, version
        self.sandboxes, self.connections = {}, 0
        self._plugin, self._streams, self._calling = None, itertools.count(1, 2), threading.RLock()

    def __enter__(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        folder = os.open(self.path.parent, os.O_RDONLY)
        self._listener.bind(f"/proc/self/fd/{folder}/{self.path.name}")  # the path may be too long for a socket
        os.close(folder)
        self._listener.listen()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.hang_up()
        self._accepting.join()
        self._listener.close()

    def hang_up(self):
        if self._plugin:
            with contextlib.suppress(OSError):
                self._plugin.shutdown(socket.SHUT_RDWR)

    def start_sandbox(self, sandbox, pod_uid, netns, annotations=None):
        """Returns the plugin's error, or nothing."""
        linux = nri.Linux(namespaces=[nri.Namespace(type="network", path=netns)])
        described = nri.Sandbox(
            id=sandbox, pod_name="p", pod_uid=pod_uid, pod_namespace="default", annotations=annotations, linux=linux
        )
        if not (error := self._call("StateChange", nri.StateChange(event=RUN, sandbox=described))):
            self.sandboxes[sandbox] = described
        return error

    def stop_sandbox(self, sandbox, pod_uid):
        self.sandboxes.pop(sandbox, None)
        return self._call("StopPodSandbox", nri.SandboxRequest(sandbox=nri.Sandbox(id=sandbox, pod_uid=pod_uid)))

    def start_container(self, sandbox):
        """Runs the hook, and returns its error or nothing."""
        device, *_ = json.loads((self.cdi_dir / "moorline.json").read_text())["devices"]
        (hook,) = device["containerEdits"]["hooks"]
        state = json.dumps({"pid": 0, "annotations": {"io.kubernetes.cri.sandbox-id": sandbox}})
        _, state_dir, claim_uid = hook["args"]
        command = [f"{self.root}{hook['path']}", f"{self.root}{state_dir}", claim_uid]
        result = subprocess.run(command, input=state, capture_output=True, text=True, timeout=hook["timeout"])
        assert bool(result.returncode) == bool(result.stderr), result
        return result.stderr

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as plugin, contextlib.suppress(OSError, struct.error):
                    self._serve(plugin)

    def _serve(self, plugin):
        self._plugin, self._answers, incoming = plugin, queue.Queue(), plugin.makefile("rb")
        try:
            while True:
                connection, size = struct.unpack(">II", incoming.read(8))
                body = incoming.read(size)[10:]
                if connection == 1:
                    self._answers.put(nri.Response.FromString(body))
                    continue
                assert nri.Request.FromString(body).method == "RegisterPlugin"
                self._send(2, 1, 2, nri.Response())
                threading.Thread(target=self._welcome, daemon=True).start()
        finally:
            self._answers.put(nri.Response(status=nri.Status(code=14, message="the plugin hung up")))

    def _welcome(self):
        with self._calling, contextlib.suppress(OSError):
            if not self._call(
                "Configure", nri.ConfigureRequest(runtime_name="containerd", runtime_version=self.version)
            ):
                self._call("Synchronize", nri.SynchronizeRequest(sandboxes=self.sandboxes.values(), more=True))
                self._call("Synchronize", nri.SynchronizeRequest())
                self.connections += 1

    def _call(self, method, message):
        with self._calling:
            answers = self._answers
            request = nri.Request(
                service="nri.pkg.api.v1alpha1.Plugin", method=method, payload=message.SerializeToString()
            )
            self._send(1, next(self._streams), 1, request)
            return answers.get(timeout=60).status.message

    def _send(self, connection, stream, kind, message):
        body = message.SerializeToString()
        for part in (struct.pack(">IIBB", len(body), stream, kind, 0), body):  # as Go writes a large frame
            self._plugin.sendall(struct.pack(">II", connection, len(part)) + part)
