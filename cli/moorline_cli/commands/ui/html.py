"""Renders a page as HTML.

Every value is escaped, since names, labels and reasons come from tenants and from sites.
"""

import jinja2

from moorline_cli.commands.ui.bars import bar, colours_of
from moorline_cli.commands.ui.links import Links
from moorline_cli.commands.ui.notices import notices_of, time_of_day
from moorline_cli.commands.ui.snapshot import Snapshot
from moorline_cli.commands.ui.visit import Page, Visit
from moorline_cli.printers import link_cells
from moorline_cli.terminal import printable
from moorline_model import names
from moorline_model.reasons.text import readable


def _count(number: int | None) -> str:
    """Formats a count, with an exponent if it is huge: a /64 has 1.8e19 addresses."""
    if number is None:
        return "\N{EN DASH}"
    return f"{number:,}" if number < 10**10 else f"{number:.1e}".replace("+", "")


def _counted(number: int, noun: str) -> str:
    return f"{_count(number)} {noun}{'' if number == 1 else 's'}"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{round(seconds * 1000, 3):.3g} ms"


def _amount(text: str, resource: str) -> str:
    return readable(resource, int(text)) if text.isdecimal() else text


def _shown(value: object) -> object:
    """Takes the characters out of a text that would reorder what is around it. A macro's HTML is left alone."""
    return printable(value) if type(value) is str else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("moorline_cli.commands.ui", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "number": _count,
    "counted": _counted,
    "duration": _duration,
    "amount": _amount,
    "time_of_day": time_of_day,
}
_TEMPLATES.globals |= {"own_driver": names.DRIVER, "bar": bar, "link_cells": link_cells}


def render(page: Page, visit: Visit, snapshot: Snapshot) -> str:
    links = Links(visit.url)
    return _TEMPLATES.get_template(f"{page.template}.html").render(
        page.values,
        title=page.title,
        visit=visit,
        links=links,
        snapshot=snapshot,
        notices=notices_of(snapshot),
        colours=colours_of(snapshot.cluster_reports, snapshot.subnet_reports.values()),
    )
