"""A stand-in for Multus, which runs the real CNI plugins. It shares no code with Moorline.

It follows multus-cni v4.3: `CmdAdd` and `DelegateAdd` in pkg/multus, pkg/k8sclient and pkg/types/conf.go.
"""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from cni_program import Failure, api, cni_args, serve

NETWORKS, STATUS = "k8s.v1.cni.cncf.io/networks", "k8s.v1.cni.cncf.io/network-status"


def items_of(text):
    if set(text) & set('[{"'):
        return json.loads(text)
    items = []
    for part in filter(None, map(str.strip, text.split(","))):
        namespace, _, rest = part.rpartition("/")
        name, _, interface = rest.partition("@")
        items.append({"name": name, "namespace": namespace, "interface": interface})
    return items


def delegate_for(item, position, pod_namespace):
    namespace = item.get("namespace") or pod_namespace
    status, found = api(
        "GET", f"/apis/k8s.cni.cncf.io/v1/namespaces/{namespace}/network-attachment-definitions/{item['name']}"
    )
    if status != 200:
        raise Failure(f"cannot find a network-attachment-definition ({item['name']}) in namespace ({namespace})")
    config = {"name": item["name"]} | json.loads(found["spec"]["config"])
    interface = item.get("interface") or f"net{position}"
    return {"name": f"{namespace}/{item['name']}", "config": config, "interface": interface, "item": item}


def run_plugins(command, delegate):
    config, item = delegate["config"], delegate["item"]
    arguments = cni_args()
    arguments |= {"MAC": item["mac"]} if item.get("mac") else {}
    arguments |= {"IP": ",".join(item["ips"])} if item.get("ips") else {}
    environment = os.environ | {
        "CNI_COMMAND": command,
        "CNI_IFNAME": delegate["interface"],
        "CNI_ARGS": ";".join(f"{key}={value}" for key, value in arguments.items()),
    }
    plugins = [config] if config.get("type") else config["plugins"]
    result = None
    for plugin in plugins if command == "ADD" else reversed(plugins):
        given = plugin | {"cniVersion": config.get("cniVersion", ""), "name": config["name"]}
        if item.get("cni-args"):
            args = given.get("args", {})
            given["args"] = args | {"cni": args.get("cni", {}) | item["cni-args"]}
        if offered := {key: item[key] for key, can in plugin.get("capabilities", {}).items() if can and item.get(key)}:
            given["runtimeConfig"] = offered
        if result:
            given["prevResult"] = result
        program = Path(os.environ["CNI_PATH"].split(":")[0], plugin["type"])
        done = subprocess.run([program], input=json.dumps(given), env=environment, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"error adding container to network {config['name']!r}: {done.stdout} {done.stderr}")
        result = json.loads(done.stdout) if command == "ADD" else None
    return result


def ip(*words):
    command = ["nsenter", f"--net={os.environ['CNI_NETNS']}", "ip", *words]
    return subprocess.run(command, capture_output=True).returncode == 0


def status_of(delegate, result):
    links = (each for each in result.get("interfaces", ()) if each.get("sandbox"))
    entry = {"name": delegate["name"], "interface": delegate["interface"], "dns": result.get("dns", {})}
    entry |= {"mac": next((each.get("mac", "") for each in links), "")}
    entry |= {"ips": [each["address"].partition("/")[0] for each in result.get("ips", ())]}
    return entry | ({"default": True} if delegate["interface"] == "eth0" else {})


def cache_of(config):
    Path(config["cniDir"]).mkdir(exist_ok=True)
    return Path(config["cniDir"], os.environ["CNI_CONTAINERID"])


def add(config):
    namespace, name = cni_args()["K8S_POD_NAMESPACE"], cni_args()["K8S_POD_NAME"]
    path = f"/api/v1/namespaces/{namespace}/pods/{name}"
    status, pod = api("GET", path)
    if status != 200:
        raise Failure(f"error getting pod: {pod}")
    (primary,) = config["delegates"]
    delegates = [{"name": primary["name"], "config": primary, "interface": os.environ["CNI_IFNAME"], "item": {}}]
    for position, item in enumerate(items_of(pod["metadata"].get("annotations", {}).get(NETWORKS, "")), start=1):
        delegates.append(delegate_for(item, position, namespace))
    cache_of(config).write_text(json.dumps(delegates))
    sets_gateway = any("default-route" in delegate["item"] for delegate in delegates)
    results = []
    for delegate in delegates:
        interface = delegate["interface"]
        if ip("link", "show", interface):
            raise Failure(f"interface name {interface} already exists")
        results.append(run_plugins("ADD", delegate))
        for family in ("-4", "-6") if sets_gateway else ():
            ip(family, "route", "flush", "exact", "default", "dev", interface)
        for gateway in delegate["item"].get("default-route", ()):
            if not ip("route", "add", "default", "via", gateway, "dev", interface):
                raise Failure("error setting default gateway")
    written = {"metadata": {"annotations": {STATUS: json.dumps(list(map(status_of, delegates, results)))}}}
    api("PATCH", f"{path}/status", written, "application/merge-patch+json")
    return results[0]


def delete(config):
    cache = cache_of(config)
    (primary,) = config["delegates"]
    only_primary = [{"config": primary, "interface": os.environ["CNI_IFNAME"], "item": {}}]
    for delegate in reversed(json.loads(cache.read_text()) if cache.exists() else only_primary):
        with contextlib.suppress(Failure):
            run_plugins("DEL", delegate)
    cache.unlink(missing_ok=True)


serve(add, delete)
