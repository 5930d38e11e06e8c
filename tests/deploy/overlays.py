"""A user's own overlay: the one that docs/tasks/install.md shows."""

import os
import re

from tests.support.programs import ROOT


def overlay(folder, base):
    """With another base, and the NIC that the tests' node has."""
    (text,) = re.findall(r"(?s)```yaml\n(# kustomization.yaml\n.*?)```", (ROOT / "docs/tasks/install.md").read_text())
    folder.mkdir(parents=True)
    text = text.replace("deploy/single-cluster", f"deploy/{base}").replace("eth1 eth2", "data0")
    (folder / "kustomization.yaml").write_text(text.replace("../moorline/", f"{os.path.relpath(ROOT, folder)}/"))
    return folder
