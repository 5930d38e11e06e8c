"""The shipped alert rules and dashboard, and promtool."""

import json
import re
import subprocess

import yaml

from tests.support.programs import ROOT, require

FOLDER = ROOT / "deploy/monitoring"
RULES = [rule for group in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
QUERIES = [rule["expr"] for rule in RULES] + [
    target["expr"].replace("$__rate_interval", "1m").replace("$cluster", ".*")
    for panel in PANELS
    for target in panel["targets"]
]
SELECTORS = {selector for query in QUERIES for selector in re.findall(r"\b(?:moorline_\w+|up)(?:\{.*?\})?", query)}


def promtool(*arguments, text=None):
    require("promtool")
    result = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
