"""Translates whereabouts' ranges and IPPools into Subnets."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from moorline_manifests.validation.schema import conform
from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.codec import digest
from moorline_model.field_errors import Faults, at
from moorline_model.k8s.meta import Object, ObjectMeta, Open
from moorline_model.multus.pools import address_at, network_of_pool, prefix_of_pool
from moorline_model.nested import dig
from moorline_model.network.addresses import AddressSet, format_address, parse_cidr
from moorline_model.network.subnets import Subnet, SubnetSpec, implied_subnet, usable_span
from moorline_model.network.whereabouts import Ipam

POOL = "whereabouts.cni.cncf.io", "IPPool"


class _PoolSpec(Open, frozen=True):
    range: str
    allocations: dict[str, Any] = {}


class _Pool(Object, frozen=True, kw_only=True):
    spec: _PoolSpec


def implied_subnets(ipam: Ipam) -> Iterator[Subnet]:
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


def reservation(document: Document, declared: list[Subnet]) -> Subnet:
    """Returns an IPPool's allocations as a Subnet that hands out nothing and withholds them from the others."""
    pool = conform(document, _Pool)
    with at("spec", "range"):
        cidr = parse_cidr(pool.spec.range)
    addresses = []
    with Faults() as faults:
        for offset in pool.spec.allocations:
            if (address := address_at(cidr, offset)) is None:
                faults.add(("spec", "allocations", offset), f"not an offset into {cidr}")
            elif not str(dig(pool.spec.allocations[offset], "id")).startswith(names.POOL_ENTRY):
                addresses.append(address)
    around = {subnet.spec.network for subnet in declared if subnet.cidr.overlaps(cidr)}
    spec = SubnetSpec(
        cidr=str(cidr),
        exclude=(str(cidr),),
        reserved=tuple(AddressSet.of(addresses).to_json()),
        network=network_of_pool(prefix_of_pool(pool.name, pool.spec.range), around),
    )
    name = names.POOL_PREFIX + re.sub(r"[^a-z0-9]+", "-", pool.name).strip("-")
    return Subnet(ObjectMeta(name[:253]), spec=spec)
