"""Kubernetes quantities, held exactly as a whole number of billionths."""

import functools
import math
import re
from fractions import Fraction

NANO = 10**9
_LARGEST = (2**63 - 1) * NANO
_SCALES: dict[str, Fraction] = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", start=1)},
}
_FORM = re.compile(r"([+-]?(?:\d{1,64}\.?\d{0,64}|\.\d{1,64}))(?:[eE]([+-]?\d{1,3})|([A-Za-z]*))", re.ASCII)


class Quantity:
    __slots__ = ("nanos",)

    def __init__(self, nanos: int) -> None:
        self.nanos = nanos

    @staticmethod
    def of(units: int) -> "Quantity":
        return Quantity(units * NANO)

    @staticmethod
    def from_json(value: object) -> "Quantity":
        if type(value) is str:
            return parse(value.strip())
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError(f"{value!r} is not a quantity, such as 2, 500m or 1Gi")
        return parse(str(value))

    def to_json(self) -> str:
        if self.nanos % 10**6:
            return f"{self.nanos}n"
        return f"{self.nanos // 10**6}m" if self.nanos % NANO else str(self.nanos // NANO)

    @property
    def units(self) -> int:
        """Returns the amount in whole units, rounded up, as Kubernetes counts everything but CPU."""
        return -(-self.nanos // NANO)

    @property
    def millis(self) -> int:
        return -(-self.nanos // 10**6)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantity) and self.nanos == other.nanos

    def __hash__(self) -> int:
        return hash(self.nanos)

    def __repr__(self) -> str:
        return self.to_json()


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Quantity:
    match = _FORM.fullmatch(text)
    if not match or (match[3] or "") not in _SCALES:
        raise ValueError(f"{text!r} is not a quantity, such as 2, 500m or 1Gi")
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else _SCALES[suffix]
    value = Fraction(number) * scale
    nanos = min(math.ceil(abs(value) * NANO), _LARGEST)
    return Quantity(-nanos if value < 0 else nanos)
