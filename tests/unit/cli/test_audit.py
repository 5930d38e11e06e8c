"""The audit finds each kind of planted fault."""

import pytest
from msgspec.structs import replace

from moorline_cli.commands.audit.findings import SiteHoldings, findings
from moorline_common.messages import Books, Holder, NodeHoldings
from moorline_model.codec import convert
from moorline_model.network.addresses import AddressSet
from moorline_model.network.leases import Attachment, LeasedAddress, NetworkLease, Owner
from moorline_model.network.segments import FixedUse, Segment
from moorline_model.network.subnets import Subnet
from tests.support import objects as o

LOW, HIGH = AddressSet.from_json(["10.0.0.1-10.0.0.9"]), AddressSet.from_json(["10.0.0.10-10.0.0.19"])


def lease(pod, address, vlan=None):
    leased = (LeasedAddress(f"10.0.0.{address}/24", "net"),)
    return NetworkLease(pod, pod, "n1", (Attachment("r", "net1", "vlan", "eth0", "d", vlan, "", leased),))


def owned(pod, vm, *, standby=False):
    """Returns a lease of the VM's, or with no pod its allocation."""
    (attachment,) = lease(pod, 1).attachments
    attachment = replace(attachment, owner=Owner("VirtualMachine", vm, vm), standby=standby)
    return NetworkLease(pod, pod, "n1" if pod else "", (attachment,))


def site(*leases, grant=LOW, prepared=None, ended=False, kept=()):
    holders = [Holder(("default", each.pod), each.pod, each, ended) for each in leases]
    return SiteHoldings(
        {"": grant},
        holders,
        {"n1": NodeHoldings({each.pod: each for each in (leases if prepared is None else prepared)})},
        kept=tuple(Holder(("default", ""), "", each, False) for each in kept),
    )


@pytest.mark.parametrize(
    ("a", "expected"),
    [
        (site(lease("p", 1, 5), lease("q", 2, 6)), []),
        (site(lease("p", 1), prepared=[]), []),
        (site(lease("p", 1), ended=True), ["held"]),
        (site(lease("p", 1), lease("q", 1)), ["duplicate"]),
        (site(lease("p", 1, 5), lease("q", 2, 5)), ["duplicate"]),
        (site(lease("p", 9)), ["duplicate"]),
        (site(lease("p", 10)), ["duplicate", "orphan"]),
        (site(grant=LOW | HIGH), ["duplicate", "orphan"]),
        (site(lease("p", 1), prepared=[], ended=True), ["orphan"]),
        (site(prepared=[lease("p", 1)]), ["orphan"]),
        (site(kept=[owned("", "vm")]), ["kept"]),
        (site(lease("p", 1), kept=[owned("", "vm")]), ["duplicate", "kept"]),
        (site(owned("p", "vm"), owned("q", "vm", standby=True)), []),
        (site(owned("p", "vm"), owned("q", "vm", standby=True), prepared=[lease("p", 1)]), []),
        (site(owned("p", "vm"), owned("q", "vm")), ["duplicate"]),
        (site(owned("p", "vm"), owned("q", "other", standby=True)), ["duplicate"]),
        (site(owned("p", "vm"), owned("q", "vm", standby=True), owned("r", "vm", standby=True)), ["duplicate"]),
        (None, ["silent-cluster"]),
    ],
)
def test_findings(a, expected):
    books = Books(
        {"": {"a": LOW, "b": HIGH}}, (convert(o.subnet("net", "10.0.0.0/24", reserved=["10.0.0.9"]), Subnet),)
    )
    assert [each.kind for each in findings(books, {"a": a, "b": site(lease("z", 10, 5), grant=HIGH)}, {})] == expected


def fixed(pod, parent, kind="address", submitted=True):
    use = FixedUse(kind, "192.0.2.1" if kind == "address" else "02:00:00:00:00:01", Segment(parent, 0))
    leased = (LeasedAddress("192.0.2.1/24"),) if kind == "address" else ()
    held = NetworkLease(pod, pod, "n1", (Attachment("r", "net1", "macvlan", parent, "d", addresses=leased),))
    return Holder(("default", pod), pod, held, False, (use,), submitted)


@pytest.mark.parametrize(
    ("in_a", "in_b", "count"),
    [
        ([fixed("p", "eth0"), fixed("q", "eth0")], [], 1),
        ([fixed("p", "eth0"), fixed("q", "eth1")], [], 0),
        ([fixed("p", "eth0")], [fixed("q", "eth0")], 1),
        ([fixed("p", "eth0", submitted=False)], [fixed("q", "eth0", submitted=False)], 0),
        ([fixed("p", "eth0", "mac")], [fixed("q", "eth0", "mac")], 1),
    ],
)
def test_what_is_in_no_subnet_is_unique_on_its_segment(in_a, in_b, count):
    sites = {"a": SiteHoldings({}, in_a, {}), "b": SiteHoldings({}, in_b, {})}
    assert [each.kind for each in findings(Books({}, ()), sites, {})] == ["duplicate"] * count
