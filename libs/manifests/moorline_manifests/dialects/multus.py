"""Translates Multus and whereabouts: NetworkAttachmentDefinitions, the pod annotation that names them, and IPPools."""

import contextlib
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
    """Turns each NetworkAttachmentDefinition into a claim template of the same name. Its methods raise FieldError."""

    def __init__(self, *, checking: bool) -> None:
        """With `checking`, a definition that gives no network is an error. Otherwise only its pods fail."""
        self._checking = checking
        self._configs: dict[Key, Json] = {}
        self._faulty: set[Key] = set()
        self._unusable: set[Key] = set()
        """The definitions whose pods are invalid, though the files are not."""

    def define(self, document: Document) -> tuple[Document, list[tuple[Subnet, Document]]]:
        """Returns the definition's template, and each Subnet that it implies with the range that does.

        Errors in the config are left for the template's own check to find.
        """
        definition = conform(document, _Definition)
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
        ipam = None
        try:
            ipam = cni.parse_parameters({"config": config}).ipam
            self._faulty.remove(key)
        except Unsupported as error:
            if all(isinstance(fault, Unsupported) for fault in error.each()):
                self._faulty.discard(key)
            document.report("notice", ("spec", *error.path), f"pods cannot use this network: {error.problem}")
        except FieldError as errors:
            if unusable and not self._checking:
                for path in unusable:
                    problems = (fault.problem for fault in errors.each() if fault.path[1:] == path)
                    note(path, f"pods cannot use this network: {next(problems, 'it is misspelt')}")
                self._faulty.remove(key)
                self._unusable.add(key)
                document.spoil(("spec", "config"))
        if ipam:
            for setting in ipam.ignored:
                del cni.plugins_of(config)[0]["ipam"][setting]
                dropped.append(f"ipam.{setting}")
        if dropped:
            document.warn((), f"not carried over: {', '.join(dropped)}")
        try:
            _check_args(config)
        except FieldError as errors:
            if not self._checking:  # `check` reports these with the config's other faults
                for fault in errors.each():
                    note(fault.path, fault.problem)
        self._configs[key] = config
        template = document.made(_template(key, config, None), {_CONFIG: ("spec", "config")})
        if not ipam:
            return template, []
        plugin_path, plugin = cni.located_plugins(config)[0]
        paths = range_paths(plugin["ipam"])
        sources = [document.part({}, "spec", "config", *plugin_path, "ipam", *path) for path in paths]
        return template, list(zip(_subnets(ipam), sources, strict=True))

    def translate(self, document: Document, path: tuple[str, ...]) -> Iterator[Document]:
        """Replaces the networks annotation of the unbound pod or pod template at `path` with claims.

        It yields a further template for each network that the pod cannot use just as it was defined.
        """
        annotations = dig(document.data, *path, "metadata", "annotations")
        spec = dig(document.data, *path, "spec")
        if dig(annotations, names.MULTUS_NETWORKS) is None or not isinstance(spec, dict) or spec.get("nodeName"):
            return
        namespace = str(dig(document.data, "metadata", "namespace") or "default")
        annotation = annotations.pop(names.MULTUS_NETWORKS)
        field = ("metadata", "annotations", names.MULTUS_NETWORKS)
        with at("spec"):
            claims = spec["resourceClaims"] = typed(spec, "resourceClaims", list) or []
        with at(*field), Faults() as faults:
            source = (*path, *field)
            selections = _selections(annotation, lambda _, text: document.warn(source, text))
            # Moorline numbers unnamed interfaces as Multus does, unless some have names.
            default_numbering = not claims and not any(selection.get("interface") for selection in selections)
            for number, selection in enumerate(selections, start=1):
                network_namespace = selection.pop("namespace", None) or namespace
                name = selection.pop("name")
                interface = selection.pop("interface", None) or f"net{number}"
                key = network_namespace, name
                if key in self._faulty:
                    continue  # its errors are reported once, where it is defined
                with faults.at():
                    if selection or network_namespace != namespace or not default_numbering:
                        config = self._customised(document, key, selection)
                        name = f"{name[:200]}-{digest((key, interface, selection))[:6]}"
                        moves: dict[FieldPath, FieldPath] = {(): source, _CONFIG[:-1]: source}
                        if key in self._unusable:
                            document.spoil(source)
                        yield document.made(_template((namespace, name), config, interface), moves)
                    entry: FieldPath = (*path, "spec", "resourceClaims", len(claims))
                    document.blame({entry: source, (*entry, "resourceClaimTemplateName"): source})
                    claims.append({"name": f"multus-{number}", "resourceClaimTemplateName": name})
        spec["schedulerName"] = names.SCHEDULER

    def _customised(self, document: Document, key: Key, selection: Json) -> Json:
        """Returns a copy of the definition's config with what the pod's annotation sets, such as `ips` or `mac`."""
        if key not in self._configs:
            raise ValueError(f"this use of {'/'.join(key)} needs its NetworkAttachmentDefinition in the files")
        config = copy.deepcopy(self._configs[key])
        dropped = []
        plugins = cni.plugins_of(config)
        for name, value in selection.items():
            mac_plugins = [plugin for plugin in plugins if plugin.get("type") in ("macvlan", "tuning")]
            if name == "mac" and mac_plugins:
                mac_plugins[-1]["mac"] = value
            elif name == "ips" and dig(plugins[0], "ipam", "type") in ("static", "whereabouts"):
                ipam = plugins[0]["ipam"]
                fixed = [{"address": address} for address in typed(selection, "ips", list)]
                with _adding_to(key, name), at("ipam"):
                    kept = [] if ipam["type"] == "static" else typed(ipam, "addresses", list) or []
                ipam["addresses"] = [*kept, *fixed]
            elif name == "cni-args":
                with _adding_to(key, name):
                    _check_args(config)
                for plugin in plugins:
                    merged = (dig(plugin, "args", "cni") or {}) | typed(selection, name, dict)
                    plugin["args"] = (plugin.get("args") or {}) | {"cni": merged}
            else:
                dropped.append(name)
                if name == "default-route":  # the route is not made, but its gateway is no address for a pod
                    config[cni.DEFAULT_ROUTE] = value
        if dropped:
            document.warn((), f"not carried over from the networks annotation for {key[1]}: {', '.join(dropped)}")
        return config


def _check_args(config: Json) -> None:
    """Raises FieldError if a plugin's `args` or `args.cni` is not a mapping."""
    plugins: dict[FieldPath, Json] = {("plugins", index): plugin for index, plugin in mappings(config.get("plugins"))}
    with Faults() as faults:
        for path, plugin in (plugins or {(): config}).items():
            with faults.at(*path):
                args = typed(plugin, "args", dict) or {}
                with at("args"):
                    typed(args, "cni", dict)


@contextlib.contextmanager
def _adding_to(definition: Key, setting: str) -> Iterator[None]:
    """Reports a wrong field of the definition as the reason why a pod's setting cannot be added to it."""
    try:
        yield
    except FieldError as error:
        raise ValueError(f"cannot add {setting} to the config of {'/'.join(definition)}: {error}") from None


def _selections(text: object, note: go_config.Note) -> list[Json]:
    """Parses the networks annotation: as JSON if it looks like JSON, or else `[NAMESPACE/]NAME[@INTERFACE], ...`."""
    if not isinstance(text, str):
        raise ValueError("expected text; put a JSON list in quotes")
    if not set(text) & set('[{"'):
        matches = [_SHORT_FORM.fullmatch(part.strip()) for part in text.split(",") if text.strip()]
        if not all(matches):
            raise ValueError(f"{text!r} is not a list of [NAMESPACE/]NAME[@INTERFACE]")
        return [match.groupdict() for match in matches if match]
    entries = go_config.loads(text, note)
    for _, entry in mappings(entries):
        go_config.fold_case(entry, _SELECTION_KEYS, (), lambda path, text: note((), f"{path[0]!r} is {text}"))
        if "interfaceRequest" in entry:
            entry["interface"] = entry.get("interface") or entry["interfaceRequest"]
            del entry["interfaceRequest"]
    try:
        digest(entries)  # half a surrogate pair is no text
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    if not isinstance(entries, list) or not all(isinstance(dig(entry, "name"), str) for entry in entries):
        raise ValueError("expected a JSON list of objects, each with a name")
    for entry in entries:
        typed(entry, "namespace", str)
    return [{key: value for key, value in entry.items() if value is not None} for entry in entries]


def _template(key: Key, config: Json, interface: str | None) -> Json:
    namespace, name = key
    parameters: Json = {"apiVersion": cni.API_VERSION, "kind": "CNI"}
    if interface:
        parameters["ifName"] = interface
    parameters["config"] = config
    devices = {
        "requests": [{"name": "network", "exactly": {"deviceClassName": names.DEVICE_CLASS}}],
        "config": [{"requests": ["network"], "opaque": {"driver": names.DRIVER, "parameters": parameters}}],
    }
    metadata = {"name": name, "namespace": namespace}
    return kinds.TEMPLATE.body({"metadata": metadata, "spec": {"spec": {"devices": devices}}})


def _subnets(ipam: Ipam) -> Iterator[Subnet]:
    """Yields the Subnet that each range implies, which has no more than the range may use.

    Different windows of one CIDR are different, overlapping Subnets.
    """
    for cidr, allowed in ipam.ranges:
        subnet = implied_subnet(str(cidr), ipam.network)
        gateway = format_address(ipam.gateway) if ipam.gateway is not None and cidr.covers(ipam.gateway) else None
        excluded = AddressSet([usable_span(cidr)]) - allowed
        spec = replace(subnet.spec, exclude=tuple(excluded.to_json()), gateway=gateway)
        name = subnet.name if spec == subnet.spec else f"{subnet.name}-{digest(spec)[:6]}"
        yield Subnet(replace(subnet.metadata, name=name), spec=spec)


def network_of_pool(prefix: str, around: set[str]) -> str:
    """Returns the network of an IPPool, which is named `[NETWORK-][NODE-]RANGE`.

    `prefix` is the part before the range. Only the networks `around` the pool can tell a network's name from a node's.
    """
    candidates = [network for network in around if not network or f"{prefix}-".startswith(f"{network.lower()}-")]
    return max(candidates, key=len, default=prefix)


def reservation(document: Document, declared: list[Subnet]) -> Subnet:
    """Returns an IPPool's allocations as a Subnet that hands out nothing and withholds them from the others."""
    pool = conform(document, _Pool)
    with at("spec", "range"):
        cidr = parse_cidr(pool.spec.range)
    with Faults() as faults:
        for offset in pool.spec.allocations:
            if not (re.fullmatch(r"\d{1,39}", offset, re.ASCII) and cidr.covers(cidr.first + int(offset))):
                faults.add(("spec", "allocations", offset), f"not an offset into {cidr}")
    taken = AddressSet.of(cidr.first + int(offset) for offset in pool.spec.allocations)
    range_in_name = re.sub(r"[:/]", "-", pool.spec.range).lower()
    prefix = pool.name.rpartition(range_in_name)[0].removesuffix("-")
    network = network_of_pool(prefix, {subnet.spec.network for subnet in declared if subnet.cidr.overlaps(cidr)})
    spec = SubnetSpec(cidr=str(cidr), exclude=(str(cidr),), reserved=tuple(taken.to_json()), network=network)
    name = names.POOL_PREFIX + re.sub(r"[^a-z0-9]+", "-", pool.name).strip("-")
    return Subnet(ObjectMeta(name[:253]), spec=spec)
