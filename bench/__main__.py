"""python -m bench [--quick] [--output FOLDER] [SECTION...]"""

import argparse
import importlib
import os
from pathlib import Path

import uvloop

from bench import results
from moorline_common.runtime.garbage import collect_rarely

SECTIONS = (
    "subnets",
    "growth",
    "parked",
    "fleet",
    "deployments",
    "applications",
    "footprint",
    "cluster",
    "preemption",
    "multus",
    "scaling",
    "addresses",
    "history",
    "kubelet",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Measures Moorline. Run nothing beside it.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: shows that it works, and judges nothing")
    parser.add_argument("--output", type=Path, default=Path("dist/bench"), help="for results.json and results.png")
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}")
    collect_rarely()
    figures = {}
    for name in given.sections or SECTIONS:
        if name == "kubelet" and os.geteuid():
            results.progress("leaving out section kubelet, which needs root")
            continue
        results.progress(f"section {name}")
        figures[name] = uvloop.run(importlib.import_module(f"bench.{name}").measure(quick=given.quick))
        results.show(name, figures[name], judged=not given.quick)
        results.save(figures, given.output)
    results.progress(f"wrote {given.output}/results.json and results.png")


main()
