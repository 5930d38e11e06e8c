"""Multus and whereabouts: NetworkAttachmentDefinitions, the pod annotation that names them, and IPPools."""

import copy
import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from moorline_manifests.dialects import go_config
from moorline_manifests.dialects.spellings import respell_config
from moorline_manifests.validation.schema import conform
from moorline_manifests.yaml.documents import Document, dig, mappings
from moorline_model import kinds, names
from moorline_model.codec import Json, digest
from moorline_model.field_errors import Faults, FieldError, FieldPath, Unsupported, at
from moorline_model.k8s.meta import Api, Key, Object, ObjectMeta, Open
from moorline_model.network import cni
from moorline_model.network.addresses import AddressSet, format_address, parse_cidr
from moorline_model.network.subnets import Subnet, SubnetSpec, implied_subnet, usable_span
from moorline_model.network.whereabouts import Ipam, range_paths, typed

DEFINITION = "k8s.cni.cncf.io", "NetworkAttachmentDefinition"
POOL = "whereabouts.cni.cncf.io", "IPPool"
_CONFIG = ("spec", "spec", "devices", "config", 0, "opaque", "parameters", "config")
_SELECTION_KEYS = {"name", "namespace", "interface", "interfaceRequest", "ips", "mac", "cni-args", "default-route"}
_SHORT_FORM = re.compile(r"(?:(?P<namespace>[^/@\s]+)/)?(?P<name>[^/@\s]+)(?:@(?P<interface>[^/@\s]+))?")


class _DefinitionSpec(Api, frozen=True):
    config: Any


class _Definition(Object, frozen=True, kw_only=True):
    spec: _DefinitionSpec


class _PoolSpec(Open, frozen=True):
    range: str
    allocations: dict[str, Any] = {}


class _Pool(Object, frozen=True, kw_only=True):
    spec: _PoolSpec


class Networks:
    """A definition becomes a claim template of the same name. Its methods raise FieldError."""

    def __init__(self, *, checking: bool) -> None:
        """`checking` makes an error of a definition that gives no network. Otherwise only its pods fail."""
        self._checking = checking
        self._configs: dict[Key, Json] = {}
        self._faulty: set[Key] = set()
        self._unusable: set[Key] = set()
        """Those whose pods are invalid, though the files are not."""

    def define(self, document: Document) -> tuple[Document, list[tuple[Subnet, Document]]]:
        """The template, and each Subnet with the range that implies it. The template's own check finds its errors."""
        definition, ipam = conform(document, _Definition), None
        dropped = [f"annotation {key}" for key in definition.metadata.annotations if key.startswith("k8s.v1.cni")]
        key = definition.namespace or "default", definition.name
        self._faulty.add(key)

        def note(path: FieldPath, text: str) -> None:
            document.warn(("spec", "config", *path), text)

        with at("spec", "config"):
            written = definition.spec.config
            parsed = json.dumps(go_config.loads(written, note)) if isinstance(written, str) else written
            config = {"name": definition.name} | copy.deepcopy(cni.as_mapping(parsed))
        unusable = go_config.GoConfigReader(config, note).unusable
        respell_config(config)
        try:
            ipam = cni.parse_parameters({"config": config}).ipam
            self._faulty.remove(key)
        except Unsupported as error:
            self._faulty -= {key} if all(isinstance(each, Unsupported) for each in error.each()) else set()
            document.report("notice", ("spec", *error.path), f"pods cannot use this network: {error.problem}")
        except FieldError as errors:
            unusable = [] if self._checking else unusable
            for path in unusable:
                problem = next((each.problem for each in errors.each() if each.path[1:] == path), "it is misspelt")
                note(path, f"pods cannot use this network: {problem}")
            if unusable:
                self._faulty.remove(key)
                self._unusable.add(key)
                document.spoil(("spec", "config"))
        for setting in ipam.ignored if ipam else ():
            del cni.plugins_of(config)[0]["ipam"][setting]
            dropped.append(f"ipam.{setting}")
        if dropped:
            document.warn((), f"not carried over: {', '.join(dropped)}")
        self._configs[key] = config
        template = document.made(_template(key, config, None), {_CONFIG: ("spec", "config")})
        if not ipam:
            return template, []
        section = ("spec", "config", *(("plugins", 0) if config.get("plugins") else ()), "ipam")
        paths = range_paths(cni.plugins_of(config)[0]["ipam"])
        return template, [(s, document.part({}, *section, *p)) for s, p in zip(_subnets(ipam), paths, strict=True)]

    def translate(self, document: Document, path: tuple[str, ...]) -> Iterator[Document]:
        """Gives the unbound pod or pod template at `path` claims in place of the annotation. Yields more templates."""
        annotations, spec = dig(document.data, *path, "metadata", "annotations"), dig(document.data, *path, "spec")
        if dig(annotations, names.MULTUS_NETWORKS) is None or not isinstance(spec, dict) or spec.get("nodeName"):
            return
        home = str(dig(document.data, "metadata", "namespace") or "default")
        listed, field = annotations.pop(names.MULTUS_NETWORKS), ("metadata", "annotations", names.MULTUS_NETWORKS)
        with at("spec"):
            claims = spec["resourceClaims"] = typed(spec, "resourceClaims", list) or []
        with at(*field), Faults() as faults:
            source = (*path, *field)
            selections = _selections(listed, lambda _, text: document.warn(source, text))
            # Moorline numbers unnamed interfaces as Multus does, unless some have names.
            plain = not claims and not any(each.get("interface") for each in selections)
            for number, selection in enumerate(selections, start=1):
                key = selection.pop("namespace", None) or home, selection.pop("name")
                interface, name = selection.pop("interface", None) or f"net{number}", key[1]
                if key in self._faulty:
                    continue  # its errors are reported once, where it is defined
                with faults.at():
                    if selection or key[0] != home or not plain:
                        config = self._customised(document, key, selection)
                        name = f"{name[:200]}-{digest((key, interface, selection))[:6]}"
                        moves: dict[FieldPath, FieldPath] = {(): source, _CONFIG[:-1]: source}
                        if key in self._unusable:
                            document.spoil(source)
                        yield document.made(_template((home, name), config, interface), moves)
                    entry: FieldPath = (*path, "spec", "resourceClaims", len(claims))
                    document.blame({entry: source, (*entry, "resourceClaimTemplateName"): source})
                    claims.append({"name": f"multus-{number}", "resourceClaimTemplateName": name})
        spec["schedulerName"] = names.SCHEDULER

    def _customised(self, document: Document, key: Key, selection: Json) -> Json:
        if key not in self._configs:
            raise ValueError(f"this use of {'/'.join(key)} needs its NetworkAttachmentDefinition in the files")
        config, dropped = copy.deepcopy(self._configs[key]), []
        plugins = cni.plugins_of(config)
        for name, value in selection.items():
            takes_mac = [plugin for plugin in plugins if plugin.get("type") in ("macvlan", "tuning")]
            if name == "mac" and takes_mac:
                takes_mac[-1]["mac"] = value
            elif name == "ips" and dig(plugins[0], "ipam", "type") in ("static", "whereabouts"):
                ipam, fixed = plugins[0]["ipam"], [{"address": address} for address in typed(selection, "ips", list)]
                ipam["addresses"] = fixed if ipam["type"] == "static" else [*(ipam.get("addresses") or ()), *fixed]
            elif name == "cni-args":
                for plugin in plugins:
                    plugin["args"] = {"cni": (dig(plugin, "args", "cni") or {}) | typed(selection, name, dict)}
            else:
                dropped.append(name)
                if name == "default-route":  # the route is not made, but its gateway is no address for a pod
                    config[cni.DEFAULT_ROUTE] = value
        if dropped:
            document.warn((), f"not carried over from the networks annotation for {key[1]}: {', '.join(dropped)}")
        return config


def _selections(text: object, note: go_config.Note) -> list[Json]:
    """The annotation is a JSON list if it looks like JSON at all, and otherwise `[NAMESPACE/]NAME[@INTERFACE], ...`."""
    if not isinstance(text, str):
        raise ValueError("expected text; put a JSON list in quotes")
    if not set(text) & set('[{"'):
        found = [_SHORT_FORM.fullmatch(part.strip()) for part in text.split(",") if text.strip()]
        if not all(found):
            raise ValueError(f"{text!r} is not a list of [NAMESPACE/]NAME[@INTERFACE]")
        return [each.groupdict() for each in found if each]
    listed = go_config.loads(text, note)
    for _, each in mappings(listed):
        go_config.fold_case(each, _SELECTION_KEYS, (), lambda path, text: note((), f"{path[0]!r} is {text}"))
        if "interfaceRequest" in each:
            each["interface"] = each.get("interface") or each["interfaceRequest"]
            del each["interfaceRequest"]
    try:
        digest(listed)  # half a surrogate pair is no text
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    if not isinstance(listed, list) or not all(isinstance(dig(each, "name"), str) for each in listed):
        raise ValueError("expected a JSON list of objects, each with a name")
    for each in listed:
        typed(each, "namespace", str)
    return [{key: value for key, value in each.items() if value is not None} for each in listed]


def _template(key: Key, config: Json, interface: str | None) -> Json:
    parameters = {"apiVersion": cni.API_VERSION, "kind": "CNI", **({"ifName": interface} if interface else {})}
    devices = {
        "requests": [{"name": "network", "exactly": {"deviceClassName": names.DEVICE_CLASS}}],
        "config": [
            {"requests": ["network"], "opaque": {"driver": names.DRIVER, "parameters": parameters | {"config": config}}}
        ],
    }
    return kinds.TEMPLATE.body(
        {"metadata": {"name": key[1], "namespace": key[0]}, "spec": {"spec": {"devices": devices}}}
    )


def _subnets(ipam: Ipam) -> Iterator[Subnet]:
    """A range declares no more than it may use. Different windows of one CIDR are different, overlapping Subnets."""
    for cidr, allowed in ipam.ranges:
        subnet = implied_subnet(str(cidr), ipam.network)
        gateway = format_address(ipam.gateway) if ipam.gateway is not None and cidr.covers(ipam.gateway) else None
        spec = replace(
            subnet.spec, exclude=tuple((AddressSet([usable_span(cidr)]) - allowed).to_json()), gateway=gateway
        )
        name = subnet.name if spec == subnet.spec else f"{subnet.name}-{digest(spec)[:6]}"
        yield Subnet(replace(subnet.metadata, name=name), spec=spec)


def network_of_pool(prefix: str, around: set[str]) -> str:
    """A pool is named `[NETWORK-][NODE-]RANGE`. Only the networks around it can tell a network's name from a node's."""
    fitting = [network for network in around if not network or f"{prefix}-".startswith(f"{network.lower()}-")]
    return max(fitting, key=len, default=prefix)


def reservation(document: Document, declared: list[Subnet]) -> Subnet:
    """An IPPool's allocations, as a Subnet that hands out nothing and withholds them from the others."""
    pool = conform(document, _Pool)
    with at("spec", "range"):
        cidr = parse_cidr(pool.spec.range)
    with Faults() as faults:
        for offset in pool.spec.allocations:
            if not (re.fullmatch(r"\d{1,39}", offset, re.ASCII) and cidr.covers(cidr.first + int(offset))):
                faults.add(("spec", "allocations", offset), f"not an offset into {cidr}")
    taken = AddressSet((cidr.first + int(offset),) * 2 for offset in pool.spec.allocations)
    prefix = pool.name.rpartition(re.sub(r"[:/]", "-", pool.spec.range).lower())[0].removesuffix("-")
    network = network_of_pool(prefix, {each.spec.network for each in declared if each.cidr.overlaps(cidr)})
    spec = SubnetSpec(str(cidr), exclude=(str(cidr),), reserved=tuple(taken.to_json()), network=network)
    return Subnet(ObjectMeta(f"{names.POOL_PREFIX}{re.sub(r'[^a-z0-9]+', '-', pool.name).strip('-')}"[:253]), spec=spec)
