"""Runs the pods that a real control plane made from deploy/, each as a container, as their specs say.

It stands in for the kubelet and for cluster DNS. Arguments, variables, Secrets, ServiceAccount tokens, mounts, users,
capabilities and probes all come from the pod that the API server holds.
"""

import base64
import json
import os
import re

from docker.types import Mount

from tests.deploy.engine import IMAGE
from tests.deploy.web import status

NODE = "n1"
_PRIVILEGES = ["NET_ADMIN", "SYS_ADMIN"]
"""Of all that `privileged` gives: a machine that is itself a container cannot pass on the whole."""
_API_NAME = "kubernetes.default.svc"


class Pods:
    def __init__(self, engine, plane, folder):
        self.engine, self.plane, self.folder, self.host = engine, plane, folder, folder / "host"
        self.network = engine.client.networks.create("pods")
        self.gateway = self.network.attrs["IPAM"]["Config"][0]["Gateway"]
        self.containers, self._specs, self._names = {}, {}, {_API_NAME: self.gateway}

    def waiting(self, app):
        pods = self.plane.get("pods", "-A")
        return [
            pod
            for pod in pods
            if pod["metadata"]["name"].startswith(f"moorline-{app}-") and "nodeName" not in pod["spec"]
        ]

    def start(self, pod, section="containers"):
        metadata, spec = pod["metadata"], pod["spec"]
        name, namespace, (container,) = metadata["name"], metadata["namespace"], spec[section]
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": NODE}}
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/binding"
        self.plane.kubectl("create", "--raw", path, "-f", "-", text=json.dumps(binding))
        objects = {(o["kind"], o["metadata"]["name"]): o for o in self.plane.get("secrets,cm,svc", "-n", namespace)}
        security = spec.get("securityContext", {}) | container["securityContext"]
        volumes = {each["name"]: each for each in spec["volumes"]}
        mounts = [
            Mount(
                each["mountPath"],
                str(self._volume(pod, volumes[each["name"]], objects)),
                "bind",
                read_only=each.get("readOnly", False),
                propagation="rslave" if each.get("mountPropagation") == "HostToContainer" else None,
            )
            for each in container["volumeMounts"]
        ]
        aliases, on_host = list(_dns_names(pod, objects)), spec.get("hostNetwork")
        joining = {"pods": self.engine.client.api.create_endpoint_config(aliases=aliases)}
        self._specs[name] = container
        self.containers[name] = self.engine.client.containers.run(
            {"moorline": IMAGE, "nats": self.engine.images["NATS_IMAGE"]}[re.split("[/:]", container["image"])[-2]],
            container.get("args"),
            entrypoint=container.get("command"),
            environment=self._environment(pod, container, objects),
            mounts=mounts,
            user=f"{security['runAsUser']}:{security.get('runAsGroup', 0)}",
            read_only=security["readOnlyRootFilesystem"],
            cap_add=_PRIVILEGES if security.get("privileged") else None,
            security_opt=["apparmor=unconfined"] if security.get("privileged") else None,
            cap_drop=security.get("capabilities", {}).get("drop"),
            extra_hosts=self._names if on_host else {_API_NAME: self.gateway},
            detach=True,
            **({"network_mode": "host"} if on_host else {"network": "pods", "networking_config": joining}),
        )
        self._names |= dict.fromkeys(aliases, self.address(name))
        return name

    def address(self, name):
        self.containers[name].reload()
        networks = self.containers[name].attrs["NetworkSettings"]["Networks"]
        return networks["pods"]["IPAddress"] if "pods" in networks else self.gateway

    def passes(self, name, probe="readinessProbe", path=None):
        container, address = self._specs[name], self.address(name)
        assert self.containers[name].status == "running", self.log(name)
        request = container[probe]["httpGet"]
        if path:
            request = {"port": "metrics", "path": path, "scheme": "HTTP"}
        (port,) = (each["containerPort"] for each in container["ports"] if each["name"] == request["port"])
        return status(f"{request['scheme'].lower()}://{address}:{port}{request['path']}") == 200

    def log(self, name):
        return self.containers[name].logs().decode()

    def _environment(self, pod, container, objects):
        found = {"KUBERNETES_SERVICE_HOST": _API_NAME, "KUBERNETES_SERVICE_PORT": self.plane.port}
        for source in container.get("envFrom", ()):
            found |= objects.get(("ConfigMap", source["configMapRef"]["name"]), {}).get("data", {})
        fields = {"metadata.name": pod["metadata"]["name"], "spec.nodeName": NODE, "status.podIP": self.gateway}
        for each in container.get("env", ()):
            match each:
                case {"valueFrom": {"fieldRef": {"fieldPath": field}}}:
                    found[each["name"]] = fields[field]
                case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                    found[each["name"]] = base64.b64decode(objects["Secret", name]["data"][key]).decode()
                case _:
                    found[each["name"]] = re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], each["value"])
        return found

    def _volume(self, pod, volume, objects):
        metadata, group = pod["metadata"], pod["spec"]["securityContext"].get("fsGroup", 0)
        folder, files, mode = self.folder / metadata["name"] / volume["name"], {}, 0o644
        match volume:
            case {"hostPath": {"path": path, "type": kind}}:
                folder = self.host / path.lstrip("/")
                assert kind == "DirectoryOrCreate" or folder.is_dir(), path
                folder.mkdir(parents=True, exist_ok=True)
                return folder
            case {"secret": {"secretName": name, "defaultMode": mode}}:
                files = {key: base64.b64decode(text).decode() for key, text in objects["Secret", name]["data"].items()}
            case {"configMap": {"name": name}}:
                files = objects["ConfigMap", name]["data"]
            case {"projected": _}:
                bound = "--bound-object-kind=Pod", f"--bound-object-name={metadata['name']}"
                account = "-n", metadata["namespace"], pod["spec"]["serviceAccountName"]
                files = {"token": self.plane.kubectl("create", "token", *account, *bound)}
                files["ca.crt"] = (self.plane.folder / "tls/apiserver.crt").read_text()
            case _:
                assert volume.keys() & {"persistentVolumeClaim", "emptyDir"}, volume
        folder.mkdir(parents=True)
        os.chown(folder, 0, group)
        folder.chmod(0o775)
        for key, text in files.items():
            (folder / key).write_text(text)
            os.chown(folder / key, 0, group)
            (folder / key).chmod(mode)
        return folder


def _dns_names(pod, objects):
    metadata, spec = pod["metadata"], pod["spec"]
    for (kind, name), service in objects.items():
        if kind == "Service" and service["spec"]["selector"].items() <= metadata["labels"].items():
            yield f"{name}.{metadata['namespace']}.svc"
            if spec.get("subdomain") == name:
                yield f"{spec['hostname']}.{name}.{metadata['namespace']}.svc"
