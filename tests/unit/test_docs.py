"""The manual keeps up with the code."""

import itertools
import re

import pytest

from moorline_common import subjects
from moorline_model.reasons.text import TEXTS
from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_shortage_code_is_documented():
    assert not [code for code in TEXTS if f"`{code}`" not in (ROOT / "docs/scheduling.md").read_text()]


def test_every_subject_is_documented():
    rows = [
        re.findall(r"`(.+?)`", line)
        for line in (ROOT / "docs/messages.md").read_text().splitlines()
        if line.startswith("| `")
    ]
    patterns = {each.pattern for each in vars(subjects).values() if isinstance(each, subjects.Topic)}
    assert {prefix + last for prefix, *lasts in rows for last in lasts} == patterns


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]+)#?([^):]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_tests_that_hold_the_promises_exist():
    cited = re.findall(r"`([\w/]+/test_\w+)(?:::(\w+))?`", (ROOT / "docs/reliability.md").read_text())
    assert len(cited) > 8
    for file, name in cited:
        assert f"def test_{name}" in (ROOT / f"tests/{file}.py").read_text(), name


def test_every_path_in_the_map_of_concepts_exists_and_every_package_is_there():
    section = (ROOT / "docs/architecture.md").read_text().partition("## Where things are")[2].partition("\n## ")[0]
    packages, paths = [], []
    for row in re.findall(r"^\|(.*?)\|.*\|(.*`.*)\|$", section, re.MULTILINE):
        packages += re.findall("`(.*?)`", row[0])
        paths += [ROOT / packages[-1] / path for path in re.findall("`(.*?)`", row[1])]
    assert paths and [path for path in paths if not path.exists()] == []
    found = [path for pattern in ("libs/*/*", "services/*/*", "cli/*") for path in ROOT.glob(f"{pattern}/__init__.py")]
    assert sorted(packages) == sorted(str(path.parent.relative_to(ROOT)) for path in found)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_and_headings_stand_apart(page):
    """Markdown takes a line right under a table for one more row."""
    lines = re.sub(r"(?ms)^```.*?^```", "code", page.read_text()).splitlines()
    for pair in filter(all, itertools.pairwise(lines)):
        assert len({line.startswith("|") for line in pair}) == 1 and not any(line[0] == "#" for line in pair), pair
