"""python -m tests.chaos [--seeds FIRST:END] [--pods N] [--faults N] [OPTION]... | --recovery | --churn MINUTES"""

import argparse
import itertools
import logging
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from moorline_cli.local.stack import nats_server
from tests.chaos import measuring
from tests.chaos.lanes import Lanes
from tests.chaos.trial import Trial


async def one(folder, seed, given):
    started = time.monotonic()
    with (folder / "faults.log").open("w", buffering=1) as log:
        async with Trial.running(folder, seed, given.real, given.moorline) as trial:

            def tell(text):
                print(time.strftime("%X"), text, file=log)

            await trial.storm(seed, given.pods, given.faults, tell, given.lanes, given.restores)
            sent, found = trial.traffic.accepted, await trial.verdict()
    print(f"seed {seed}: {sent} pods, {given.faults} faults, {time.monotonic() - started:.0f} s: {len(found)} findings")
    for kind, alike in itertools.groupby(found, lambda finding: finding[0]):
        texts = [text for _, text in alike]
        print(f"  {len(texts)} {kind}:", *texts[:8], sep="\n    ")
    return not found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Tries to break Moorline's promises.")
    parser.add_argument("--seeds", default="0:20", metavar="FIRST:END")
    parser.add_argument("--pods", type=int, default=2000, help="at least this many for each seed")
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--restores", type=int, default=1, help="how often the hub is put back to a snapshot")
    parser.add_argument("--lanes", nargs="*", choices=Lanes.NAMES, default=Lanes.NAMES, help="beside the steady mix")
    parser.add_argument("--moorline", metavar="PROGRAM", help="run the services with this, such as another release's")
    parser.add_argument("--real", action="store_true", help="two real control planes, and not three simulated ones")
    parser.add_argument("--recovery", action="store_true", help="time how soon placement resumes after a death")
    parser.add_argument("--churn", type=float, metavar="MINUTES", help="watch memory under traffic with no faults")
    given, passed = parser.parse_args(), True
    logging.disable(logging.WARNING)  # this process's own link to NATS breaks too
    sys.stdout.reconfigure(line_buffering=True)
    print(subprocess.check_output([nats_server(), "--version"], text=True).strip())
    for seed in [0] if given.recovery or given.churn else range(*map(int, given.seeds.split(":"))):
        folder = Path(tempfile.mkdtemp(prefix=f"moorline-chaos-{seed}-"))
        if given.recovery or given.churn:
            good = uvloop.run(
                measuring.churn(folder, given.churn) if given.churn else measuring.recovery(folder, given.real)
            )
        else:
            good = uvloop.run(one(folder, seed, given))
        shutil.rmtree(folder) if good else print(f"  logs and state are in {folder}")
        passed &= good
    sys.exit(not passed)


main()
