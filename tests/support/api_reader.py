"""Answers as `kubectl get -o json` does, without starting a process. Tests ask many times while they wait."""

import argparse
import http.client
import json
import ssl
from typing import NamedTuple
from urllib.parse import urlencode

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_ARGUMENTS = argparse.ArgumentParser("get")
_ARGUMENTS.add_argument("resources")
_ARGUMENTS.add_argument("name", nargs="?")
_ARGUMENTS.add_argument("-n", "--namespace", default="default")
_ARGUMENTS.add_argument("-A", "--all-namespaces", action="store_true")
_ARGUMENTS.add_argument("-l", "--selector", default="")
_ARGUMENTS.add_argument("--field-selector", default="")


class _Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    is_namespaced: bool


class ApiReader:
    """A request that fails raises AssertionError, so that `eventually` tries again."""

    def __init__(self, address, authority, token):
        self._address, self._authority, self._token = address, authority, token
        self._resources = {}

    def get(self, *arguments):
        """Returns the object that is named, or else a list."""
        asked = _ARGUMENTS.parse_intermixed_args(arguments)
        found = [one for name in asked.resources.split(",") for one in self._read(self._resource(name), asked)]
        for one in found:
            one["metadata"].pop("managedFields", None)
        return found[0] if asked.name else found

    def serves(self, path):
        try:
            self._request(path)
        except AssertionError:
            return False
        return True

    def _read(self, resource, asked):
        root = "/api/v1" if resource.api_version == "v1" else f"/apis/{resource.api_version}"
        scope = f"/namespaces/{asked.namespace}" if resource.is_namespaced and not asked.all_namespaces else ""
        path = f"{root}{scope}/{resource.plural}"
        if asked.name:
            return [json.loads(self._request(f"{path}/{asked.name}"))]
        query = urlencode({"labelSelector": asked.selector, "fieldSelector": asked.field_selector})
        items = json.loads(self._request(f"{path}?{query}"))["items"]
        return [{"apiVersion": resource.api_version, "kind": resource.kind} | item for item in items]

    def _resource(self, name):
        if name not in self._resources:
            for root in ("/api", "/apis"):
                for group in json.loads(self._request(root, _DISCOVERY))["items"]:
                    self._learn(group)
        assert name in self._resources, f"the server has no resource {name}"
        return self._resources[name]

    def _learn(self, group):
        """The server lists what it prefers first."""
        for version in group["versions"]:
            api_version = f"{group['metadata'].get('name', '')}/{version['version']}".removeprefix("/")
            for one in version.get("resources", ()):
                kind, plural = one["responseKind"]["kind"], one["resource"]
                resource = _Resource(api_version, kind, plural, is_namespaced=one["scope"] == "Namespaced")
                for name in (plural, one["singularResource"], kind, *one.get("shortNames", ())):
                    self._resources.setdefault(name, resource)

    def _request(self, path, accept="application/json"):
        try:
            trust = ssl.create_default_context(cafile=self._authority)
            connection = http.client.HTTPSConnection(self._address, context=trust, timeout=90)
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}", "Accept": accept})
            response = connection.getresponse()
            body = response.read()
            connection.close()
        except OSError as error:
            raise AssertionError(f"GET {path}: {error}") from error
        assert response.status == 200, f"GET {path}: {body.decode()}"
        return body
