"""Quantities, address sets, and the text forms of names."""

import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorline_common.subjects import token, untoken
from moorline_model.codec import canonical, decode, encode
from moorline_model.k8s.meta import check_name, parse_selector
from moorline_model.k8s.quantity import parse
from moorline_model.network.addresses import AddressSet, format_address, parse_address
from moorline_model.network.devices import device_name, nic, offered_vlans

blocks = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 8)).map(lambda pair: (pair[0], sum(pair))), max_size=6)


def members(addresses):
    return {number for first, last in addresses.blocks() for number in range(first, last + 1)}


@pytest.mark.parametrize(
    ("text", "millis"),
    [
        ("1", 1000),
        ("+.5", 500),
        ("1.", 1000),
        ("100m", 100),
        ("1500u", 2),
        ("1n", 1),
        ("1k", 10**6),
        ("1.5Ki", 1536000),
        ("12e-3", 12),
        ("1E3", 10**6),
        ("1E", 10**21),
    ],
)
def test_quantity_spellings(text, millis):
    assert parse(text).millis == millis and parse(parse(text).to_json()) == parse(text)


@pytest.mark.parametrize("text", ["", "1K", "1ki", "1 Gi", "1GB", "e3", "1e", "1e9999", "0x10", "1_0", "\u0663", "1\n"])
def test_not_quantities(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse(text)


@given(blocks, blocks, st.integers(0, 50))
def test_address_sets_behave_as_sets(left, right, number):
    a, b = AddressSet(left), AddressSet(right)
    x, y = ({n for first, last in side for n in range(first, last + 1)} for side in (left, right))
    assert (members(a | b), members(a - b), members(a & b)) == (x | y, x - y, x & y)
    assert (a.size, number in a, a == b) == (len(x), number in x, x == y)
    assert a.next_from(number) == min((n for n in x if n >= number), default=None)
    assert members(a.lowest(number)) == set(sorted(x)[:number])
    assert decode(encode(a), AddressSet) == a


@given(st.ip_addresses())
def test_addresses_survive_their_text_form(address):
    assert format_address(parse_address(address.exploded.upper())) == str(
        getattr(address, "ipv4_mapped", None) or address
    )


def test_the_two_families_never_meet():
    assert parse_address("::1") != parse_address("0.0.0.1")


@given(st.text())
def test_any_text_is_one_token(text):
    assert untoken(token(text)) == text and not set(token(text)) & set(".*> \t\r\n/")


@given(st.text(min_size=1), st.text(min_size=1))
def test_device_names_are_legal_and_distinct(one, other):
    check_name(device_name(one), dots=False)
    assert (device_name(one) == device_name(other)) == (one == other)


@given(st.sets(st.integers(1, 4094), max_size=150))
def test_a_nics_vlan_ids_survive_being_attributes(vlans):
    device = nic("eth0", ["vlan"], vlans)
    assert {vlan for span in offered_vlans(device) for vlan in span} == vlans
    assert all(len(each.string or "") <= 64 for each in device.attributes.values())


def test_json_is_written_as_go_writes_it():
    assert (
        canonical({"b": "<&>", "a": [1, {"d": 1, "c": "é"}]})
        == '{"a":[1,{"c":"é","d":1}],"b":"\\u003c\\u0026\\u003e"}'.encode()
    )


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("", True),
        ("a=1,b", True),
        ("a == 1, !c", True),
        ("a!=1", False),
        ("c!=1", True),
        ("a in (2, 1),b notin (x)", False),
    ],
)
def test_label_selectors(selector, matches):
    assert parse_selector(selector).matches({"a": "1", "b": "x"}) == matches


@given(st.lists(st.sampled_from([0, 0, 1, 0xA0, 0xFFFF]), min_size=8, max_size=8), st.integers(0, 2**32 - 1))
def test_addresses_are_spelled_and_read_as_the_standard_library_does(groups, short):
    long = ipaddress.IPv6Address(":".join(f"{group:x}" for group in groups))
    for address in [ipaddress.IPv4Address(short)] + [long] * (not long.ipv4_mapped):
        number = parse_address(address.exploded)
        assert (format_address(number), parse_address(str(address))) == (str(address), number)
        assert number % 2**128 == int(address)
