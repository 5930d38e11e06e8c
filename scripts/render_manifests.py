"""Writes what is derived from the Helm chart: the Kustomize overlays, the alert rules and the schema of `settings`.

With a folder as its argument, it writes there and not into deploy/.
"""

import enum
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import typer
import yaml

from moorline_cli.main import app

DEPLOY = Path(__file__).resolve().parent.parent / "deploy"
CHART = DEPLOY / "chart"
HEADER = "# `make manifests` writes this from deploy/chart. Change it there.\n"
SERVICES = {"scheduler": "scheduler", "ipam": "ipam", "agent": "agent", "nodeDriver": "node-driver", "ui": "ui"}
NOT_SETTINGS = {
    *("address-file", "agent-namespace", "cluster", "credentials", "in-cluster", "kubeconfig", "listen", "nats"),
    *("cdi-dir", "cni-bin-dir", "cni-conf-dir", "kubelet-dir", "nri-socket", "state-dir", "tuning-allowlist"),
    *("management-kubeconfig", "node-name", "register-webhooks", "replicas", "scaling", "webhook-listen"),
    *("filename", "hook", "link", "simulate", "uninstall"),
}
"""The flags that the chart sets itself, or that have no use in a pod."""
VLAN = "([1-9][0-9]{0,2}|[1-3][0-9]{3}|40[0-8][0-9]|409[0-4])"
VLANS = f"^( *{VLAN} *(- *{VLAN} *)?(,|$))+$"
Json = dict[str, Any]
TYPES: dict[type, Json] = {
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": ["number", "string"], "pattern": r"^[0-9]+(\.[0-9]+)?$"},  # `--set` reads 0.5 as text
    str: {"type": ["string", "integer"]},
}


def render(*values: str) -> dict[str, list[str]]:
    """Returns the chart's documents by the file name of their template."""
    command = ["helm", "template", "moorline", CHART, "--kube-version", "1.34.0", "--set", ",".join(values)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    documents: dict[str, list[str]] = {}
    parts = re.split(r"(?m)^---\n# Source: \S+/(\S+)\n", output)[1:]
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        documents.setdefault(name, []).append(text.strip() + "\n")
    return documents


def identity(value: Json) -> tuple[str, str, str]:
    return value["kind"], value["metadata"].get("namespace", ""), value["metadata"]["name"]


def objects(documents: dict[str, list[str]]) -> dict[tuple[str, str, str], Json]:
    return {identity(value): value for texts in documents.values() for value in map(yaml.safe_load, texts)}


def difference(old: Any, new: Any) -> Any:
    """Returns the strategic merge patch that adds to `old`, or changes in it, what `new` has."""
    if isinstance(old, dict):
        changed = {key: value for key, value in new.items() if value != old.get(key) or key == "name"}
        return {key: difference(old.get(key), value) for key, value in changed.items()}
    if isinstance(old, list) and all(isinstance(item, dict) and "name" in item for item in old):
        by_name = {item["name"]: item for item in old}
        return [difference(by_name.get(item["name"]), item) for item in new if item not in old]
    return new


def overlay(
    folder: str,
    purpose: str,
    documents: dict[str, list[str]],
    base: dict[str, list[str]] | None = None,
    bases: tuple[str, ...] = (),
    kind: str = "Kustomization",
) -> dict[str, str]:
    """Returns the files of an overlay that makes `base` into `documents`."""
    before, after = objects(base or {}), objects(documents)
    files = {}
    for name, texts in documents.items():
        if added := [text for text in texts if identity(yaml.safe_load(text)) not in before]:
            files[name] = "---\n".join(added)
    patches = []
    for key, old in before.items():
        if after.get(key) != old:
            target = {
                "apiVersion": old["apiVersion"],
                "kind": key[0],
                "metadata": {"name": key[2], "namespace": key[1]},
            }
            patches.append(target | (difference(old, after[key]) if key in after else {"$patch": "delete"}))
    version = {"Kustomization": "v1beta1", "Component": "v1alpha1"}[kind]
    settings: Json = {"apiVersion": f"kustomize.config.k8s.io/{version}", "kind": kind}
    settings["resources"] = [*bases, *sorted(files)]
    text = f"# {purpose}\n{yaml.safe_dump(settings, sort_keys=False)}" + "patches:\n" * bool(patches)
    for patch in patches:  # each by itself, since Kustomize 5.5 crashes on a file of several with a deletion in it
        text += "- patch: |\n" + textwrap.indent(yaml.safe_dump(patch, sort_keys=False), "    ")
    files["kustomization.yaml"] = text
    return {f"{folder}/{name}": HEADER + text for name, text in files.items()}


def flag_schema(flag: Any) -> Json:
    kind = flag.type_descriptor.annotation
    if flag.multiple:
        return {"type": ["string", "array"], "items": {"type": "string"}}
    if flag.name == "vlans":  # a wrong list would stop the driver on every node
        return {"type": ["string", "integer"], "pattern": VLANS, "minimum": 1, "maximum": 4094}
    if issubclass(kind, enum.Enum):
        return {"enum": [choice.value for choice in kind]}
    limits = {"minimum": flag.min, "maximum": flag.max}
    return TYPES.get(kind, TYPES[str]) | {key: value for key, value in limits.items() if value is not None}


def schema() -> str:
    """Returns the values' schema, with the flags that each service has today."""
    whole = json.loads((CHART / "values.schema.json").read_text())
    commands = typer.main.get_command(app).commands
    for part, command in SERVICES.items():
        flags = {flag.opts[0].removeprefix("--"): flag for flag in commands[command].params}
        known = {name: flag_schema(flag) for name, flag in sorted(flags.items()) if name not in NOT_SETTINGS}
        settings = {"type": "object", "additionalProperties": False, "properties": known}
        whole["properties"][part]["properties"]["settings"] = settings
    return compact(whole) + "\n"


def compact(value: Any, indent: str = "") -> str:
    """Formats JSON with each object on one line if it fits there."""
    if not isinstance(value, dict) or len(json.dumps(value)) + len(indent) < 100:
        return json.dumps(value)
    inner = indent + "  "
    lines = ",\n".join(f"{inner}{json.dumps(key)}: {compact(item, inner)}" for key, item in value.items())
    return f"{{\n{lines}\n{indent}}}"


def derived() -> dict[str, str]:
    hub, site = render("mode=hub"), render("mode=site")
    fleet = {name: hub.get(name, []) + site.get(name, []) for name in hub | site}
    secrets = "Its pods wait for the Secrets that `moorline credentials` makes."
    return {
        **overlay("hub", f"The hub of a fleet. {secrets}", hub),
        **overlay("cluster", f"One site of a fleet. {secrets}", site),
        **overlay(
            "single-cluster",
            "The hub and one site in one cluster. It makes its own credentials, and takes Subnets from kubectl too.",
            render("mode=single-cluster"),
            fleet,
            bases=("../hub", "../cluster"),
        ),
        **overlay(
            "components/scaling",
            "Lets the agent scale Cluster API node groups. Add it to an overlay of `cluster` or `single-cluster`.",
            render("mode=site", "scaling.enabled=true"),
            site,
            kind="Component",
        ),
        "monitoring/alerts.yaml": HEADER + (CHART / "files/alerts.yaml").read_text(),
        "chart/values.schema.json": schema(),
    }


if __name__ == "__main__":
    root = Path(sys.argv[1]) if sys.argv[1:] else DEPLOY
    for path, text in derived().items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
