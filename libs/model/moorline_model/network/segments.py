"""Layer 2 segments, and the fixed addresses and MACs that must be unique on one."""

import re
from typing import Literal

from moorline_model.codec import Record, digest

UNTAGGED = 0
_SUBINTERFACE = re.compile(r"(.+)\.(\d{1,4})", re.ASCII)


def subinterface_of(parent: str | None) -> tuple[str, int] | None:
    """Returns the NIC and the VLAN id of a parent that is named like `eth1.300`."""
    match = _SUBINTERFACE.fullmatch(parent or "")
    return (match[1], int(match[2])) if match and not match[2].startswith("0") else None


class Segment(Record, frozen=True):
    """A parent NIC or bridge, and a VLAN on it. A part that is None is not known yet, and could be any."""

    parent: str | None = None
    vlan: int | None = None
    bridge_node: str = ""
    """For a definition's bridge, the node that it is on. Only that node can say whether the bridge leads anywhere."""

    @staticmethod
    def on(parent: str | None, vlan: int | None) -> "Segment":
        """Returns the segment of a VLAN on a parent. An untagged parent named `eth0.100` is VLAN 100 on eth0."""
        if vlan != UNTAGGED:
            return Segment(parent, vlan)
        if parent is None:
            return Segment()
        match = _SUBINTERFACE.fullmatch(parent)
        return Segment(match[1], int(match[2])) if match else Segment(parent, UNTAGGED)

    def meets(self, other: "Segment") -> bool:
        """Returns whether the two may be the same segment."""
        pairs = (self.parent, other.parent), (self.vlan, other.vlan)
        return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)


ANY_SEGMENT = Segment()


class FixedUse(Record, frozen=True):
    """An address or MAC that a config asks for by number."""

    kind: Literal["address", "mac"]
    value: str
    segment: Segment
    network: str = ""
    """An address's address space. A MAC has none."""

    def clashes(self, other: "FixedUse") -> bool:
        """Returns whether both ask for the same value on what may be the same segment."""
        return (self.value, self.network) == (other.value, other.network) and self.segment.meets(other.segment)

    @property
    def label(self) -> str:
        return f"{self.value} in network {self.network!r}" if self.network else self.value


def made_up_mac(seed: object) -> str:
    """Returns a locally administered unicast MAC, which is always the same for one seed."""
    return parse_mac("02" + digest(seed)[:10])


def parse_mac(text: object) -> str:
    """Reads the spellings that Go's `net.ParseMAC` does, and returns the one in lower case with colons."""
    digits = re.sub(r"[-:.]", "", str(text).strip().lower())
    if not isinstance(text, str) or not re.fullmatch(r"[0-9a-f]{12}", digits):
        raise ValueError(f"{text!r} is not a MAC address")
    return bytes.fromhex(digits).hex(":")
