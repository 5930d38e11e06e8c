"""The CNI config folder belongs to others. Stand-ins treat it as Multus, Cilium and Istio do, on a real kubelet."""

import asyncio
import json
import signal

from tests.node.site import pod
from tests.support.namespaces import CNI_PLUGINS

_MULTUS_SHIM = """#!/usr/bin/python3
import json, subprocess, sys
primary = json.load(open(json.load(sys.stdin)["clusterNetwork"]))
(plugin,) = primary["plugins"]
config = plugin | {{"cniVersion": primary["cniVersion"], "name": primary["name"]}}
sys.exit(subprocess.run(["{plugins}/" + plugin["type"]], input=json.dumps(config).encode()).returncode)
"""


def configs(folder):
    return sorted(path for path in folder.iterdir() if path.suffix in (".conf", ".conflist", ".json"))


def put(path, config):
    if not path.exists() or path.read_text() != json.dumps(config):
        path.write_text(json.dumps(config))


def multus(folder):
    """Takes the first config by name, other than its own, as the primary network."""
    primary = next(path for path in configs(folder) if not path.name.startswith("00-multus"))
    own = {"cniVersion": "1.0.0", "name": "multus", "type": "multus-shim", "clusterNetwork": str(primary)}
    put(folder / "00-multus.conf", own)


def cilium(folder):
    """Renames every config but its own."""
    for path in configs(folder):
        if path.name != "10-primary.conflist":
            path.rename(f"{path}.cilium_bak")


def istio(folder):
    """Appends its plugin to the first config by name, whenever that lacks it."""
    first = configs(folder)[0]
    config = json.loads(first.read_text())
    if {"type": "istio-cni"} not in config["plugins"]:
        put(first, config | {"plugins": [*config["plugins"], {"type": "istio-cni"}]})


def contents(folder):
    """The folder's own time shows a file that came and went."""
    files = {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}
    return folder.stat().st_mtime_ns, files


async def test_the_folder_is_the_same_before_during_and_after(bare_site, background):
    site, node = bare_site, bare_site.node
    scripts = {
        "multus-shim": _MULTUS_SHIM.format(plugins=CNI_PLUGINS),
        "istio-cni": f'#!/bin/sh\necho "$CNI_ARGS" >>{node.folder}/meshed\nexec {CNI_PLUGINS}/tuning\n',
    }
    for name, script in scripts.items():
        (node.binaries / name).write_text(script)
        (node.binaries / name).chmod(0o755)

    async def keep(neighbour):
        while True:
            neighbour(node.configs)
            await asyncio.sleep(0.02)

    for neighbour in (lambda _: None, multus, cilium, istio):
        name = neighbour.__name__.strip("<>")
        neighbour(node.configs)
        before, programs = contents(node.configs), sorted(node.binaries.iterdir())
        keeping = background(keep(neighbour))
        site.start_driver()
        site.plane.apply(pod(name, "v4"), pod("ordinary"))
        await site.runs(name, "ordinary")
        assert site.has_its_addresses(name) and "eth0" in site.links(name) and list(site.links("ordinary")) == ["eth0"]
        assert contents(node.configs) == before
        site.plane.kubectl("delete", "pods", "--all")
        node.stop("driver", signal.SIGTERM)
        assert (contents(node.configs), sorted(node.binaries.iterdir())) == (before, programs)
        keeping.cancel()
    assert "K8S_POD_NAME=istio" in (node.folder / "meshed").read_text()
