"""Bounded fuzzing of the parsers that Moorline has of its own: any input gets an answer or a clear error."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorline_cli.commands.check.run import findings_in
from moorline_cli.commands.plan.run import planned
from moorline_manifests.findings import InputError
from moorline_manifests.reader import read_texts
from moorline_manifests.yaml.parser import parse
from moorline_model.field_errors import FieldError
from moorline_model.k8s import quantity
from moorline_model.k8s.meta import parse_selector
from moorline_model.k8s.slices import Device
from moorline_model.network import cni
from moorline_model.network.addresses import parse_block
from moorline_model.network.devices import parse_vlans
from moorline_scheduling.cel.selectors import DeviceDescription, SelectorError, selects
from tests.support import objects as o
from tests.support.programs import ROOT

EXAMPLES = {path.name: path.read_text() for path in sorted((ROOT / "examples").glob("*.yaml"))}
ODD = st.sampled_from(
    [None, "", "x", "0", -1, 0, 2**70, 1.5, True, [], {}, [None], [[]], {"a": None}, "é\0/..*>", "::/0"]
)
ONES = str([1] * 100)


def spots(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [each for key, item in items for each in [(*path, key), *spots(item, (*path, key))]]


def spoiled(data, value):
    value = json.loads(json.dumps(value))
    *steps, last = data.draw(st.sampled_from(spots(value)))
    inner = value
    for step in steps:
        inner = inner[step]
    inner[last] = data.draw(ODD)
    return value


def planned_or_refused(text):
    """And `check` finds an error in whatever `plan` refuses."""
    sources = [("fleet", EXAMPLES["fleet.yaml"]), ("f", text)]
    errors = [str(each) for each in findings_in(sources) if each.severity in ("error", "unreadable")]
    try:
        assert errors or "invalid" not in [report.state for report in planned(read_texts(sources))]
    except InputError as error:
        assert str(error).startswith(("f:", "fleet:")) and str(error) in errors


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "fleet.yaml"])
@given(data=st.data())
@settings(max_examples=150)
def test_any_field_of_an_example_may_be_anything(name, data):
    planned_or_refused(json.dumps(spoiled(data, parse(name, EXAMPLES[name]))))


@given(
    st.sampled_from(list(EXAMPLES.values())),
    st.integers(0, 3000),
    st.integers(0, 9),
    st.text("\n\t -:{}[]&*!|>'\"#%@,x", max_size=4),
)
@settings(max_examples=300)
def test_any_slip_of_the_hand_in_an_example(text, place, length, typed):
    place %= len(text)
    planned_or_refused(text[:place] + typed + text[place + length :])


@given(st.data())
@settings(max_examples=300)
def test_cni_configs(data):
    ipam = {
        "gateway": "10.0.0.1",
        "routes": [{"dst": "0.0.0.0/0"}],
        "addresses": [{"address": "10.9.0.1/24"}],
        "dns": {},
    }
    config = o.vlan(300, {"range": "10.0.0.0/24", "range_start": "10.0.0.5", "exclude": ["10.0.0.8/30"]}, **ipam)
    try:
        found = cni.parse_parameters(
            spoiled(data, {"ifName": "n", "config": {"plugins": [config, {"type": "tuning"}]}})
        )
        assert found.plugin == "vlan"
    except FieldError as error:
        assert error.path and error.problem


@pytest.mark.parametrize("read", [quantity.parse, parse_block, parse_vlans, parse_selector])
@given(text=st.text("0123456789abefiGMm.:/-+,!=() n%é", max_size=24))
@settings(max_examples=300)
def test_small_parsers_raise_only_value_errors(read, text):
    with contextlib.suppress(ValueError):
        assert read(text) is not None


@pytest.mark.parametrize(
    "expression",
    [
        f"{ONES}.all(a, {ONES}.all(b, {ONES}.all(c, {ONES}.all(d, true))))",
        "cel.bind(a, 'xxxxxxxxxxxxxxxx', " + "cel.bind(a, a+a+a+a+a+a+a+a, " * 11 + "a.size() > 0" + ")" * 12,
        "[[1]]" + "".join(f".map(v{n}, {'+'.join([f'v{n}'] * 8)})" for n in range(11)) + ".size() > 0",
        "'xxxxxxxxxx'" + f".replace('x', '{'x' * 32}')" * 8 + ".size() > 0",
        "lists.range(9000).all(a, lists.range(900000).size() > 0)",
    ],
    ids=["loops", "binds", "maps", "replace", "ranges"],
)
def test_a_costly_selector_is_refused(expression):
    outcome = selects((expression,), DeviceDescription.of("d", Device("d")))
    assert isinstance(outcome, SelectorError) and ("too costly" in outcome.problem or "budget" in outcome.problem)
