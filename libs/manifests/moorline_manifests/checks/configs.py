"""CNI configs that the reader took: what they ask that is refused, and ranges and addresses that cannot be had."""

from collections.abc import Iterator

from moorline_manifests.contents import Item
from moorline_manifests.validation.rules import configs_of, plugin_path
from moorline_manifests.yaml.documents import Document
from moorline_model.field_errors import FieldError, FieldPath, Unsupported
from moorline_model.network import cni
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
        """Returns the ranges that no Subnet in the files declares, each with its network."""
        document, undeclared = item.document, list[tuple[str, Cidr]]()
        for path, config in configs_of(item.value):
            assert config.opaque
            try:
                interface = cni.parse_parameters(config.opaque.parameters)
            except FieldError as errors:
                for error in errors.under(path).each():
                    if isinstance(error, Unsupported):  # the reader has reported the others
                        document.error(error.path, error.problem)
                continue
            if interface.name in ("eth0", "lo"):
                document.error((*path, "ifName"), f"{interface.name!r} is already used by the pod's own network")
            if interface.ipam:
                section = (*path, *plugin_path(interface), "ipam")
                paths = range_paths(cni.plugins_of(interface.config)[0]["ipam"])
                undeclared += self._ranges(document, interface.ipam, [(*section, *each) for each in paths])
                self._addresses(document, interface.ipam, interface.segment, section)
        return undeclared

    def _ranges(self, document: Document, ipam: Ipam, paths: list[FieldPath]) -> Iterator[tuple[str, Cidr]]:
        space = self._address_cache.space(ipam.network)
        for path, (cidr, allowed) in zip(paths, ipam.ranges, strict=True):
            meeting = [name for name, s in space.plan.subnets.items() if not s.only_reserves and s.cidr.overlaps(cidr)]
            named = f"{cidr} in network {ipam.network!r}" if ipam.network else str(cidr)
            if not allowed:
                document.error(path, f"its start, end and exclusions leave no address of {cidr}")
            elif not meeting:
                document.warn(path, f"no Subnet in the files declares {named}; its pods wait unless the fleet has one")
            elif not allowed & union(space.plan.usable[name] for name in meeting):
                document.warn(path, f"none of its addresses is handed out by Subnet {', '.join(meeting)}")
            if not meeting:
                yield ipam.network, cidr
        gateway = ipam.gateway
        if gateway is not None and ipam.ranges and not any(each.cidr.reaches(gateway) for each in ipam.ranges):
            section = paths[0][: paths[0].index("ipam") + 1]
            document.warn((*section, "gateway"), f"{describe('', gateway)} is in none of the ranges, so it is not used")

    def _addresses(self, document: Document, ipam: Ipam, segment: Segment, section: FieldPath) -> None:
        plan = self._address_cache.space(ipam.network).plan
        for index, static in enumerate(ipam.static):
            path, named = (*section, "addresses", index), describe(ipam.network, static.address)
            owners = plan.owners(static.address)
            use = FixedUse("address", format_address(static.address), ANY_SEGMENT if owners else segment, ipam.network)
            earlier = self._fixed.setdefault(use.value, [])
            rival = next(((holder, place) for other, holder, place in earlier if other.clashes(use)), None)
            earlier.append((use, document, path))
            if rival and rival != (document, path):
                holder, place = rival
                twice = holder is document and place[:-1] == path[:-1]
                problem = f"{named} is also asked for at {holder.where(place)}, and can be held only once"
                document.report("error" if twice else "warning", path, problem)
            elif static.address in plan.reserved:
                document.warn(path, f"{named} is reserved for something else, so its pods wait")
