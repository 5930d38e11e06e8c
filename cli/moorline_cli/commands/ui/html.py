"""Renders a snapshot as HTML.

Every value is escaped, since names, labels and reasons come from tenants and from sites.
"""

import jinja2

from moorline_cli.commands.ui.snapshot import Snapshot
from moorline_cli.commands.ui.view import clock, view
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


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("moorline_cli.commands.ui", "files"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {"number": _count, "counted": _counted, "duration": _duration, "amount": _amount, "clock": clock}


def render(snapshot: Snapshot) -> str:
    return _TEMPLATES.get_template("page.html").render(vars(view(snapshot)), own_driver=names.DRIVER)
