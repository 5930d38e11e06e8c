"""Checks the CNI configs that the reader accepted for unsupported features and unavailable ranges and addresses."""

from collections.abc import Iterator

from moorline_manifests.contents import Item
from moorline_manifests.validation.rules import configs_of, plugin_path
from moorline_manifests.yaml.documents import Document
from moorline_model.field_errors import FieldError, FieldPath, Unsupported
from moorline_model.network import cni, config_rules
from moorline_model.network.addresses import Cidr, describe, format_address, union
from moorline_model.network.segments import ANY_SEGMENT, FixedUse, Segment
from moorline_model.network.subnets import Subnet
from moorline_model.network.whereabouts import Ipam, range_paths
from moorline_scheduling.cache.addresses import AddressCache


class ConfigChecker:
    def __init__(self, subnets: list[Subnet]) -> None:
        self._address_cache = AddressCache.owning(subnets)
        self._fixed: dict[str, list[tuple[FixedUse, Document, FieldPath]]] = {}

    def check(self, item: Item) -> list[tuple[str, Cidr]]:
        """Checks an object's configs. Returns the ranges that no Subnet in the files declares, with their networks."""
        document = item.document
        undeclared: list[tuple[str, Cidr]] = []
        for path, config in configs_of(item.value):
            assert config.opaque
            try:
                interface = cni.parse_parameters(config.opaque.parameters)
            except FieldError as errors:
                for error in errors.under(path).each():
                    if isinstance(error, Unsupported):  # the reader has reported the others
                        document.error(error.path, error.problem)
                continue
            for fault in config_rules.faults_of(interface):
                document.error((*path, "config", *fault.path), fault.problem)
            if interface.name in ("eth0", "lo"):
                document.error((*path, "ifName"), f"{interface.name!r} is already used by the pod's own network")
            if interface.ipam:
                section = (*path, *plugin_path(interface), "ipam")
                ipam_section = cni.plugins_of(interface.config)[0]["ipam"]
                paths = [(*section, *range_path) for range_path in range_paths(ipam_section)]
                undeclared += self._check_ranges(document, interface.ipam, paths)
                self._check_addresses(document, interface.ipam, interface.segment, section)
        return undeclared

    def _check_ranges(self, document: Document, ipam: Ipam, paths: list[FieldPath]) -> Iterator[tuple[str, Cidr]]:
        space = self._address_cache.space(ipam.network)
        for path, (cidr, allowed) in zip(paths, ipam.ranges, strict=True):
            overlapping = [
                name
                for name, subnet in space.plan.subnets.items()
                if not subnet.only_reserves and subnet.cidr.overlaps(cidr)
            ]
            label = f"{cidr} in network {ipam.network!r}" if ipam.network else str(cidr)
            if not allowed:
                document.error(path, f"its start, end and exclusions leave no address of {cidr}")
            elif not overlapping:
                document.warn(path, f"no Subnet in the files declares {label}; its pods wait unless the fleet has one")
            elif not allowed & union(space.plan.usable[name] for name in overlapping):
                document.warn(path, f"none of its addresses is handed out by Subnet {', '.join(overlapping)}")
            if not overlapping:
                yield ipam.network, cidr
        gateway = ipam.gateway
        if gateway is not None and ipam.ranges and not any(entry.cidr.reaches(gateway) for entry in ipam.ranges):
            section = paths[0][: paths[0].index("ipam") + 1]
            document.warn((*section, "gateway"), f"{describe('', gateway)} is in none of the ranges, so it is not used")

    def _check_addresses(self, document: Document, ipam: Ipam, segment: Segment, section: FieldPath) -> None:
        plan = self._address_cache.space(ipam.network).plan
        for index, static in enumerate(ipam.static):
            path = (*section, "addresses", index)
            label = describe(ipam.network, static.address)
            scope = ANY_SEGMENT if plan.owners(static.address) else segment
            use = FixedUse(kind="address", value=format_address(static.address), segment=scope, network=ipam.network)
            earlier = self._fixed.setdefault(use.value, [])
            clash = next(
                ((other_document, other_path) for other, other_document, other_path in earlier if other.clashes(use)),
                None,
            )
            earlier.append((use, document, path))
            if clash and clash != (document, path):
                other_document, other_path = clash
                same_list = other_document is document and other_path[:-1] == path[:-1]
                problem = f"{label} is also asked for at {other_document.where(other_path)}, and can be held only once"
                document.report("error" if same_list else "warning", path, problem)
            elif static.address in plan.reserved:
                document.warn(path, f"{label} is reserved for something else, so its pods wait")
