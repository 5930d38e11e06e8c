"""Builds and reads the Ethernet frames of ARP (RFC 5227) and of neighbour discovery (RFC 4861 and 4862). Pure."""

import struct
from ipaddress import IPv4Address, IPv6Address
from typing import TypeAlias

Address: TypeAlias = IPv4Address | IPv6Address
ETHER_TYPES = {4: 0x0806, 6: 0x86DD}
"""By IP version: ARP, and IPv6."""
ALL_NODES_MAC = bytes.fromhex("333300000001")
_BROADCAST = b"\xff" * 6
_ARP_REQUEST = bytes.fromhex("0001 0800 06 04 0001")
"""Ethernet, IPv4, the lengths of their addresses, and the operation."""
_ALL_NODES = IPv6Address("ff02::1").packed
_SOLICITED_NODE = IPv6Address("ff02::1:ff00:0").packed[:13]
_ICMPV6 = 58
_SOLICITATION, _ADVERTISEMENT = 135, 136
_OVERRIDE = 0x20000000
_TARGET_MAC_OPTION = bytes([2, 1])


def probe(mac: bytes, address: Address) -> bytes:
    """Returns a frame that asks who has the address. It names no sender address, so it changes nobody's cache."""
    if address.version == 4:
        return _arp(mac, bytes(4), address.packed)
    return _icmp(mac, bytes(16), _SOLICITED_NODE + address.packed[13:], _SOLICITATION, bytes(4) + address.packed)


def announcement(mac: bytes, address: Address) -> bytes:
    """Returns a gratuitous ARP request, or an unsolicited neighbour advertisement."""
    if address.version == 4:
        return _arp(mac, address.packed, address.packed)
    body = _OVERRIDE.to_bytes(4) + address.packed + _TARGET_MAC_OPTION + mac
    return _icmp(mac, address.packed, _ALL_NODES, _ADVERTISEMENT, body)


def claimed_in(frame: bytes) -> tuple[Address, bytes] | None:
    """Returns the address that a frame's sender says it has, and the sender's MAC, if it says so."""
    kind, packet = int.from_bytes(frame[12:14]), frame[14:]
    if kind == ETHER_TYPES[4] and len(packet) >= 28 and packet[:6] == _ARP_REQUEST[:6]:
        return IPv4Address(packet[14:18]), packet[8:14]
    if kind == ETHER_TYPES[6] and len(packet) >= 64 and (packet[6], packet[40]) == (_ICMPV6, _ADVERTISEMENT):
        return IPv6Address(packet[48:64]), frame[6:12]
    return None


def _arp(mac: bytes, sender: bytes, target: bytes) -> bytes:
    return _BROADCAST + mac + ETHER_TYPES[4].to_bytes(2) + _ARP_REQUEST + mac + sender + bytes(6) + target


def _icmp(mac: bytes, source: bytes, group: bytes, kind: int, body: bytes) -> bytes:
    length = 4 + len(body)
    summed = source + group + struct.pack(">IIBBH", length, _ICMPV6, kind, 0, 0) + body
    checksum = -int.from_bytes(summed) % 0xFFFF  # 0x10000 is 1 modulo 0xFFFF, so this is the one's complement sum
    header = struct.pack(">IHBB", 6 << 28, length, _ICMPV6, 255) + source + group
    ethernet = ALL_NODES_MAC[:2] + group[12:] + mac + ETHER_TYPES[6].to_bytes(2)
    return ethernet + header + struct.pack(">BBH", kind, 0, checksum) + body
