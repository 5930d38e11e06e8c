"""Compiles selectors and evaluates each once for each distinct device description."""

import functools
import re
from typing import Any, NamedTuple

from cel_expr_python import cel
from msgspec import Raw

from moorline_model.codec import decode, encode
from moorline_model.field_errors import suggestion
from moorline_model.k8s.slices import Attribute, Capacity, Device
from moorline_scheduling.cel import cost, library
from moorline_scheduling.cel.attributes import names_read

_EXTENSIONS = ("bindings", "optional", "strings", "lists", "sets", "two-var-comprehensions")
_STRING = r"""[rR](?:"[^"]*"|'[^']*')|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*\'"""
_RENAMED_CALL = re.compile(rf"{_STRING}|(?<=\.)({'|'.join(library.RENAMED)})(?=\s*\()")
_DEVICE_FIELD = re.compile(rf"{_STRING}|//.*|(?<![\w.])(?<!has\()device\s*\.\s*(\w+)\b(?!\s*\()")
_REBOUND = re.compile(r"\(\s*device\s*,")
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_MIXED_ORDERING = re.compile(r"overload for '_[<>]=?_' applied to '\((int|uint|double), (int|uint|double)\)'")
_OVER_BUDGET = "budget"
"""The CEL library reports its errors only as text."""
_WORD = re.compile(r"\w+")
_MOST_UNKNOWN_DOMAINS = 16


class SelectorError(NamedTuple):
    """A selector that neither accepts nor rejects a device."""

    problem: str
    on_any_device: bool = False
    """Set for a wrong result type or too much work, which do not depend on the device."""


class DeviceDescription(NamedTuple):
    """All that a selector can see of a device. Its name is not part of that."""

    driver: str
    content: bytes

    @staticmethod
    def of(driver: str, device: Device) -> "DeviceDescription":
        return DeviceDescription(
            driver, encode((device.attributes, device.capacity, device.allow_multiple_allocations))
        )


@functools.cache
def _environment() -> cel.Env:
    config = "name: device\nextensions:\n" + "".join(f"- name: {name}\n" for name in _EXTENSIONS)
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(config),
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=library.declarations(),
    )


@functools.lru_cache(maxsize=4096)
def compiled(expression: str) -> cel.Expression | SelectorError:
    if cost.work(expression) > cost.MOST_WORK:
        return SelectorError("is too costly: use fewer variables, loops, ranges or calls of replace and join")
    source = _RENAMED_CALL.sub(lambda found: library.RENAMED.get(found[1], found[0]), expression)
    try:
        return _environment().compile(source)
    except RuntimeError as error:
        problems = re.findall(r"<input>:(.*)", str(error)) or [str(error)]
    if all(_MIXED_ORDERING.search(problem) for problem in problems):  # Kubernetes allows `1 < 2.5`
        return _environment().compile(source, disable_check=True)
    return SelectorError(f"does not compile: {problems[0]}")


def flaw(expression: str) -> SelectorError | None:
    """Returns what is wrong with a selector on any device, or None.

    It finds more than `compiled` does, because the compiler knows `device` only as a map.
    """
    if isinstance(program := compiled(expression), SelectorError):
        return program
    empty_device = DeviceDescription.of("", Device(""))
    fields = _device_variable(empty_device)
    for name in _DEVICE_FIELD.findall(expression):
        if name and name not in fields and not _REBOUND.search(expression):
            return SelectorError(f"reads device.{name}, which no device has{suggestion(name, fields)}")
    outcome = _evaluate(expression, empty_device)
    if isinstance(outcome, SelectorError) and outcome.on_any_device:
        return outcome
    if (kind := program.return_type()) not in (cel.Type.BOOL, cel.Type.DYN):
        return SelectorError(f"gives a value of type {kind.name().lower()}, not true or false")
    return None


def _by_domain(driver: str, values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    domains: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        domain, _, name = key.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _cel_value(attribute: Attribute) -> object:
    if listed := [*attribute.ints, *attribute.bools, *attribute.strings, *map(library.box_semver, attribute.versions)]:
        return listed
    return library.box_semver(attribute.version) if attribute.version else attribute.value


def _device_variable(description: DeviceDescription) -> dict[str, Any]:
    """Returns the value of `device` in a selector."""
    attributes, capacity, shared = decode(description.content, tuple[dict[str, Attribute], dict[str, Capacity], bool])
    values = {key: _cel_value(attribute) for key, attribute in attributes.items()}
    amounts = {key: library.box_quantity(c.value.nanos) for key, c in capacity.items()}
    return {
        "driver": description.driver,
        "attributes": _by_domain(description.driver, values),
        "capacity": _by_domain(description.driver, amounts),
        "allowMultipleAllocations": shared,
    }


def _evaluate(expression: str, description: DeviceDescription) -> bool | SelectorError:
    program = compiled(expression)
    if isinstance(program, SelectorError):
        return program
    try:
        device = _device_variable(description)
        added_domains: set[str] = set()
        while True:
            value = program.eval(data={"device": device})
            if value.type() == cel.Type.BOOL:
                return bool(value.value())
            if value.type() != cel.Type.ERROR:
                return SelectorError(
                    f"gives a value of type {value.type().name().lower()}, not true or false", on_any_device=True
                )
            problem = str(value.value())
            missing = _MISSING_KEY.search(problem)
            if not missing:
                return SelectorError(
                    f"fails: {problem.partition(': ')[2] or problem}", on_any_device=_OVER_BUDGET in problem
                )
            if missing[1] in added_domains or len(added_domains) == _MOST_UNKNOWN_DOMAINS:
                known = [
                    name
                    for section in ("attributes", "capacity")
                    for domain in device[section].values()
                    for name in domain
                ]
                hint = suggestion(missing[1], known) if missing[1] not in known else " under that domain"
                return SelectorError(f"reads {missing[1]!r}, which the device does not have{hint}")
            # An unknown domain is an empty map. If the key was an attribute, the same error comes again.
            added_domains.add(missing[1])
            for section in ("attributes", "capacity"):
                device[section].setdefault(missing[1], {})
    except (RuntimeError, ValueError) as error:
        return SelectorError(f"fails: {error}", on_any_device=_OVER_BUDGET in str(error))


@functools.lru_cache(maxsize=1 << 16)
def selects(expressions: tuple[str, ...], description: DeviceDescription) -> bool | SelectorError:
    """Returns whether all the selectors accept the device. They run in order, and stop at the first that does not."""
    outcome = _evaluate_all(expressions, as_seen_by(expressions, description))
    if isinstance(outcome, SelectorError):  # the error's hint needs all of the device's attributes
        return _evaluate_all(expressions, description)
    return outcome


def as_seen_by(expressions: tuple[str, ...], description: DeviceDescription) -> DeviceDescription:
    """Returns the description without the attributes that the selectors cannot read, such as a serial number."""
    if (words := names_read(expressions)) is None:
        return description
    attributes, *rest = decode(description.content, tuple[dict[str, Raw], Raw, Raw])
    kept = {key: value for key, value in attributes.items() if words.issuperset(_WORD.findall(key.rpartition("/")[2]))}
    return DeviceDescription(description.driver, encode((kept, *rest)))


@functools.lru_cache(maxsize=1 << 16)
def _evaluate_all(expressions: tuple[str, ...], description: DeviceDescription) -> bool | SelectorError:
    for expression in expressions:
        outcome = _evaluate(expression, description)
        if outcome is not True:
            return outcome
    return True
