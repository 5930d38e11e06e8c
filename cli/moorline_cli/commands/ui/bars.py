"""Lays out a Subnet as a bar: for each cluster, the addresses that it uses and the rest of its grant. Pure."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorline_common.messages import Share, SubnetReport

_COLOURS = 8
_MOST_SHARES = 8
_THINNEST = 0.6
"""Percent of the bar. One address of a /64 must still show."""
_ZOOM_BELOW = 50
"""With less than one part in this many granted, the bar shows only what is granted."""


class Piece(NamedTuple):
    """One cluster's part of a bar. `start`, `used` and `width` are in percent of the bar."""

    share: Share
    colour: str
    start: float
    used: float
    width: float
    is_others: bool = False
    """It stands for several clusters."""


class Bar(NamedTuple):
    subnet: SubnetReport
    pieces: list[Piece]
    zoomed: bool


def colours_of(clusters: Iterable[str], subnets: Iterable[SubnetReport]) -> dict[str, str]:
    """Gives each cluster a CSS class. While no scheduler answers, only the Subnets name the clusters."""
    names = {*clusters, *(share.cluster for subnet in subnets for share in subnet.clusters)}
    return {name: f"c{number % _COLOURS}" for number, name in enumerate(sorted(names))}


def bar(subnet: SubnetReport, colours: Mapping[str, str]) -> Bar:
    """Lays out a Subnet's bar. If it has too many clusters, those that use least share one piece."""
    shares = list(subnet.clusters)
    if len(shares) > _MOST_SHARES:
        shares.sort(key=lambda share: (-share.used, share.cluster))
        shares, rest = shares[: _MOST_SHARES - 1], shares[_MOST_SHARES - 1 :]
        granted = sum(share.granted for share in rest)
        shares.append(Share(f"{len(rest)} others", granted=granted, used=sum(share.used for share in rest)))
    zoomed = 0 < subnet.granted * _ZOOM_BELOW < subnet.total
    whole = subnet.granted if zoomed else max(subnet.total, subnet.granted)
    counts = [count for share in shares for count in (share.used, share.granted - share.used)]
    widths = [max(_THINNEST, 100 * count / whole) if count else 0 for count in (*counts, whole - subnet.granted)]
    scale = 100 / (sum(widths) or 1)
    start = 0.0
    pieces = []
    for number, share in enumerate(shares):
        used = widths[2 * number] * scale
        spare = widths[2 * number + 1] * scale
        is_others = len(subnet.clusters) > _MOST_SHARES and number == _MOST_SHARES - 1
        colour = colours.get(share.cluster, "other")
        pieces.append(
            Piece(share=share, colour=colour, start=start, used=used, width=used + spare, is_others=is_others)
        )
        start += used + spare
    return Bar(subnet, pieces, zoomed)
