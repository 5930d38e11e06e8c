"""Figures with their targets: printed as tables, and saved as JSON and a plot."""

import json
import os
import platform
import sys
import time
from pathlib import Path
from typing import Literal, NamedTuple

from moorline_cli.terminal import say, table

_STARTED = time.monotonic()


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    bound: Literal["at least", "under", ""] = ""
    target: float = 0
    note: str = ""

    @property
    def margin(self) -> float | None:
        """From 1 up, the target is met."""
        if not self.bound:
            return None
        return (
            self.value / self.target if self.bound == "at least" else self.target / max(self.value, self.target / 100)
        )


def progress(text: str) -> None:
    print(f"[{time.monotonic() - _STARTED:5.0f} s] {text}", file=sys.stderr, flush=True)


def show(section: str, figures: list[Figure], *, judged: bool) -> None:
    def row(each: Figure) -> tuple[object, ...]:
        verdict = "" if each.margin is None or not judged else "met" if each.margin >= 1 else "MISSED"
        target = f"{each.bound} {each.target:,g}" if each.bound else ""
        return each.name, f"{each.value:,.{0 if each.value >= 100 else 2}f} {each.unit}", target, verdict, each.note

    say()
    table([section.upper(), "FIGURE", "TARGET", "", "NOTE"], map(row, figures))
    sys.stdout.flush()


def save(sections: dict[str, list[Figure]], folder: Path) -> None:
    import matplotlib.figure

    folder.mkdir(parents=True, exist_ok=True)
    machine = {"cores": os.cpu_count(), "system": platform.platform(), "python": platform.python_version()}
    listed = {name: [each._asdict() for each in figures] for name, figures in sections.items()}
    (folder / "results.json").write_text(json.dumps({"machine": machine, "sections": listed}, indent=2) + "\n")
    bars = [(each.name, each.margin) for figures in sections.values() for each in figures if each.margin is not None]
    plot = matplotlib.figure.Figure(figsize=(11, 1.5 + 0.3 * len(bars)), layout="constrained")
    axes = plot.subplots()
    colours = ["tab:green" if margin >= 1 else "tab:red" for _, margin in bars]
    axes.barh([name for name, _ in bars], [margin - 1 for _, margin in bars], left=1, color=colours)
    axes.axvline(1, color="black")
    axes.set(xscale="log", xlabel="how many times the target is met (left of the line: missed)")
    axes.invert_yaxis()
    plot.savefig(folder / "results.png")
