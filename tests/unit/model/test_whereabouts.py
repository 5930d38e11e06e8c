"""Whereabouts' own test values, through the engine. Where Moorline differs on purpose, the test says so."""

import pytest

from moorline_manifests.findings import InputError
from moorline_model.field_errors import FieldError
from moorline_model.network import whereabouts
from moorline_model.network.addresses import parse_cidr
from tests.support import objects as o
from tests.support.planning import addresses, codes, plan, read


def asking(ipam, count=1, name="net"):
    config = o.macvlan() | {"ipam": {"type": "whereabouts", **ipam}}
    return [o.template(name, o.network(config)), o.pods(count, name, prefix=name)]


def declared(*ranges):
    return [o.subnet(f"s{n}", str(parse_cidr(text.rpartition("-")[2]))) for n, text in enumerate(ranges)]


def given(reports):
    return [" ".join(a.partition("/")[0] for a in addresses(r)) or " ".join(codes(r)) for r in reports]


def near(prefix, *ends):
    return [f"{prefix}{end}" for end in ends]


V4, FULL = "192.168.0.", "subnet-exhausted"


@pytest.mark.parametrize(
    ("text", "more", "expected"),
    [
        ("192.168.1.1/24", {}, ["192.168.1.1"]),
        ("192.168.1.44/28", {}, ["192.168.1.33"]),
        ("caa5::0/112", {}, ["caa5::1"]),
        ("::1/126", {}, ["::1"]),
        ("fd::1/116", {}, ["fd::1"]),
        ("2001::1/116", {}, ["2001::1"]),
        ("100::2:1/126", {}, ["100::2:1"]),
        ("192.168.0.0/29", {"exclude": near(V4, "0/30")}, [*near(V4, 4, 5, 6), FULL]),
        ("192.168.0.0/29", {"exclude": near(V4, 1)}, near(V4, 2)),
        ("100::2:1/125", {"exclude": ["100::2:1/126"]}, ["100::2:4"]),
        ("100::2:1/125", {"exclude": ["100::2:1"]}, ["100::2:2"]),
        ("2001:db8::/30", {"exclude": ["2001:db8::/32"]}, ["2001:db9::"]),
        ("192.168.0.0/28", {"exclude": near(V4, "0/30", "6/31", "8/31", "4/30")}, near(V4, 10)),
        ("192.168.0.0/28", {"exclude": near(V4, "0/30", "14/31", "4/30", "6/31", "8/31")}, near(V4, 10)),
        ("192.168.1.0/24", {"exclude": ["192.168.1.0/28", "192.168.1.16/28"]}, ["192.168.1.32"]),
        ("2001::1/116", {"exclude": near("2001::", "0/128", "1/128", "2/128")}, ["2001::3"]),
        ("caa5::0/112", {"exclude": ["caa5::0/113"]}, ["caa5::8000"]),
        ("192.168.0.0/29", {"exclude": near(V4, "4/30")}, [*near(V4, 1, 2, 3), FULL]),
        ("100::2:1/125", {"exclude": ["100::2:4/126"]}, [*near("100::2:", 1, 2, 3), FULL]),
        ("192.168.0.0/29", {"range_start": V4 + "0"}, near(V4, 1)),
        (
            "192.168.0.0/28",
            {"range_start": V4 + "1", "range_end": V4 + "6", "exclude": near(V4, "4/30")},
            [*near(V4, 1, 2, 3), FULL],
        ),
        ("192.168.0.0/28", {"range_start": V4 + "1", "range_end": V4 + "6"}, near(V4, 1, 2, 3, 4)),
        ("192.168.1.11-192.168.1.23/24", {}, near("192.168.1.", *range(11, 23))),
        ("192.168.1.5-192.168.1.25/24", {"range_start": "192.168.1.9"}, ["192.168.1.5"]),
        ("00192.00168.1.5-000000192.168.1.25/24", {}, ["192.168.1.5"]),
        (
            "192.168.1.0/24",
            {"range_start": "192.168.1.5", "range_end": "192.168.1.12"},
            [*near("192.168.1.", *range(5, 13)), FULL],
        ),
        ("2001:db8:480:603d:304:403::-2001:db8:480:603d:304:403:0:4/64", {}, ["2001:db8:480:603d:304:403::"]),
        ("2001:db8:5422:5::-2001:db8:5422:5:7fff:ffff:ffff:ffff/64", {}, ["2001:db8:5422:5::1"]),
        ("fd00:0:0:10:0:0:3:1-fd00:0:0:10:0:0:3:6/64", {}, ["fd00::10:0:0:3:1"]),
        ("192.168.0.0/23", {"range_start": V4 + "255"}, [V4 + "255", "192.168.1.0"]),
        # Unlike whereabouts: the gateway is withheld, and a repeated range gives another address.
        ("192.168.0.0/24", {"gateway": V4 + "1", "ipRanges": [{"range": "192.168.0.0/24"}]}, [f"{V4}2 {V4}3"]),
    ],
)
def test_next_address(text, more, expected):
    assert given(plan(o.host("n1"), declared(text), asking({"range": text, **more}, len(expected)))) == expected


def test_the_lowest_free_address_comes_first_among_those_taken():
    status = {
        "driver": "cni.dra.networking.x-k8s.io",
        "pool": "n1",
        "device": "eth0",
        "networkData": {"ips": near(V4, "1/28", "2/28", "5/28")},
    }
    taken = o.claim("old", o.network(o.macvlan()), status={"allocation": {}, "devices": [status]})
    assert given(plan(o.host("n1"), declared(V4 + "0/28"), taken, asking({"range": V4 + "0/28"}, 3))) == near(
        V4, 3, 4, 6
    )


def test_dual_stack_keeps_the_order_with_a_top_level_range_first():
    world, four, six = (
        [o.host("n1"), declared("192.168.10.1/24", "abcd::1/64")],
        {"range": "192.168.10.1/24"},
        {"range": "abcd::1/64"},
    )
    assert given(plan(world, asking({"ipRanges": [four, six]}))) == ["192.168.10.1 abcd::1"]
    assert given(plan(world, asking(six | {"ipRanges": [four]}))) == ["abcd::1 192.168.10.1"]


@pytest.mark.parametrize(
    ("wide", "narrow", "expected"),
    [
        ("192.168.22.0/24", "192.168.22.0/28", near("192.168.22.", 1, 2)),
        ("2001::2:3:0/124", "2001::2:3:0/126", near("2001::2:3:", 1, 2)),
    ],
)
@pytest.mark.parametrize("check", [True, False])
def test_overlapping_ranges_never_collide_whatever_the_switch_says(wide, narrow, expected, check):
    wanted = [
        asking({"range": text, "enable_overlapping_ranges": check}, name=name)
        for name, text in (("a", wide), ("b", narrow))
    ]
    assert given(plan(o.host("n1"), declared(wide, narrow), wanted)) == expected


@pytest.mark.parametrize(
    ("text", "start", "end", "span"),
    [
        ("192.168.21.100/30", None, None, "192.168.21.101-192.168.21.102"),
        ("192.168.2.200/27", None, None, "192.168.2.193-192.168.2.222"),
        ("192.168.2.200/24", None, None, "192.168.2.1-192.168.2.254"),
        ("192.168.2.200/24", "192.168.2.23", None, "192.168.2.23-192.168.2.254"),
        ("192.168.2.200/24", None, "192.168.2.100", "192.168.2.1-192.168.2.100"),
        ("192.168.2.200/24", "192.168.2.50", "192.168.2.100", "192.168.2.50-192.168.2.100"),
        ("192.168.2.200/24", "192.168.2.50", "192.168.2.50", "192.168.2.50"),
        ("2001::/116", None, None, "2001::1-2001::ffe"),
        ("2001:db8:abcd:12::/96", None, None, "2001:db8:abcd:12::1-2001:db8:abcd:12::ffff:fffe"),
        ("2001:db8:abcd:12::/64", None, None, "2001:db8:abcd:12::1-2001:db8:abcd:12:ffff:ffff:ffff:fffe"),
        (
            "2001:db8:abcd:12::/64",
            "2001:db8:abcd:12::50",
            "2001:db8:abcd:12::100",
            "2001:db8:abcd:12::50-2001:db8:abcd:12::100",
        ),
    ],
)
def test_usable_span(text, start, end, span):
    assert whereabouts.parse({"range": text, "range_start": start, "range_end": end}).ranges[0].allowed.to_json() == [
        span
    ]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"range": "192.168.0.0/29", "exclude": ["192.168.0.1/123"]}, "exclude[0]: '192.168.0.1/123' is not a CIDR"),
        ({"range": "100::2:1/125", "exclude": ["100::2::1"]}, "exclude[0]: '100::2::1' is not an IP address"),
        ({"range": "192.168.1.5-192.168.2.25/28"}, "range: 192.168.1.5 is outside 192.168.2.16/28"),
        ({"range": "192.168.21.100/31"}, "range: 192.168.21.100/31 is too small"),
        ({"range": "::/127"}, "range: ::/127 is too small"),
        ({"rangeStart": "10.0.0.1"}, "rangeStart: not a whereabouts key; did you mean 'range_start'?"),
        ({"range": "10.0.0.0/24", "routes": [{"dst": "any"}]}, "routes[0].dst: 'any' is not a CIDR"),
        (
            {"ipRanges": [{"range": "10.0.0.0/24"}], "exclude": ["10.0.0.1"]},
            "exclude: applies only to a `range` beside it",
        ),
        # Whereabouts ignores these bounds silently.
        ({"range": "192.168.0.0/29", "range_end": "192.168.0.8"}, "range_end: 192.168.0.8 is outside"),
        ({"range": "192.168.2.200/24", "range_start": "192.168.1.150"}, "range_start: 192.168.1.150 is outside"),
        (
            {"range": "192.168.2.200/24", "range_start": "192.168.2.100", "range_end": "192.168.2.50"},
            "range_end: 192.168.2.50 is below",
        ),
        (
            {"range": "2001:db8:abcd:12::/64", "range_start": "2001:db8:abcd:11::1"},
            "range_start: 2001:db8:abcd:11::1 is outside",
        ),
        (
            {"range": "2001:db8::/64", "range_start": "2001:db8::100", "range_end": "2001:db8::50"},
            "range_end: 2001:db8::50 is below",
        ),
    ],
)
def test_errors(section, message):
    with pytest.raises(FieldError) as caught:
        whereabouts.parse(section)
    assert str(caught.value).startswith(message)
    with pytest.raises(InputError, match=r"test\.yaml:\d+: .*config\.ipam\."):
        read(asking(section))


def test_operational_keys_are_accepted_with_a_notice():
    ipam = {"range": "10.0.0.0/24", "log_level": "debug", "kubernetes": {"kubeconfig": "/x"}, "node_slice_size": "/28"}
    ipam |= {"routes": [{"dst": "0.0.0.0/0", "gw": "10.0.0.1"}], "dns": {"nameservers": ["10.0.0.53"]}}
    (notice,) = read(asking(ipam)).notices
    assert notice.endswith("no effect here: kubernetes, log_level, node_slice_size")
