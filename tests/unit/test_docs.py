"""The manual keeps up with the code."""

import itertools
import re

import pytest

from moorline_common import subjects
from moorline_model.reasons.text import TEXTS
from tests.support.programs import ROOT

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
TERMS = {
    "hub": "hub",
    "site": "sites?",
    "fleet": "fleets?",
    "agent": "agents?",
    "ipam": "ipam",
    "node-driver": "node drivers?",
    "subnet": "Subnets?",
    "vlanpool": "VlanPools?",
    "managed-namespace": "managed namespaces?",
    "bare-pod": "bare pods?",
}
"""By its anchor in the glossary, the pattern of each term that a Kubernetes engineer cannot know."""


def page_name(page):
    return str(page.relative_to(ROOT))


def without_code_blocks(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "code", page.read_text())


def links_in(page):
    """Returns the file and the anchor of each link within the repository."""
    links = re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text())
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


def test_every_shortage_code_is_documented():
    assert not [code for code in TEXTS if f"`{code}`" not in (ROOT / "docs/reference/reasons.md").read_text()]


def test_every_subject_is_documented():
    rows = [
        re.findall(r"`(.+?)`", line)
        for line in (ROOT / "docs/reference/messages.md").read_text().splitlines()
        if line.startswith("| `")
    ]
    patterns = {each.pattern for each in vars(subjects).values() if isinstance(each, subjects.Topic)}
    assert {prefix + last for prefix, *lasts in rows for last in lasts} == patterns


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    for file, anchor in links_in(page):
        headings = re.findall(r"^#+ (.*)", file.read_text(errors="replace"), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{page_name(file)}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(MANUAL) - {file for file, _ in links_in(ROOT / "README.md")} == set()


@pytest.mark.parametrize("page", sorted((ROOT / "docs/concepts").glob("*.md")), ids=page_name)
def test_a_concept_page_defines_a_term_or_links_it_where_it_first_uses_it(page):
    if page.name == "glossary.md":
        assert all(f"\n### {anchor.replace('-', ' ')}\n" in page.read_text().lower() for anchor in TERMS)
        return
    prose = " ".join(re.sub(r"(?m)^#.*|`[^`]*`", "", without_code_blocks(page)).split())
    for anchor, term in TERMS.items():
        defined = rf"\*{term}\*|\[{term}\]\(glossary.md#{anchor}\)"
        uses = re.finditer(rf"(?P<defined>{defined})|\[[^]]*\]\([^)]*\)|(?P<bare>\b{term}\b)", prose)
        first = next((use for use in uses if use.lastgroup), None)
        assert first is None or first.lastgroup == "defined", anchor


def test_every_promise_has_its_tests():
    promised, tested = (
        re.findall(r"(?m)^\| (\d+)\. ", (ROOT / "docs" / page).read_text())
        for page in ("concepts/reliability.md", "reference/failures.md")
    )
    assert promised and promised == tested


def test_the_tests_that_hold_the_promises_exist():
    cited = re.findall(r"`([\w/]+/test_\w+)(?:::(\w+))?`", (ROOT / "docs/reference/failures.md").read_text())
    assert len(cited) > 8
    for file, name in cited:
        assert f"def test_{name}" in (ROOT / f"tests/{file}.py").read_text(), name


def test_every_path_in_the_map_of_concepts_exists_and_every_package_is_there():
    section = (ROOT / "docs/contributing.md").read_text().partition("## Where things are")[2].partition("\n## ")[0]
    packages, paths = [], []
    for row in re.findall(r"^\|(.*?)\|.*\|(.*`.*)\|$", section, re.MULTILINE):
        packages += re.findall("`(.*?)`", row[0])
        paths += [ROOT / packages[-1] / path for path in re.findall("`(.*?)`", row[1])]
    assert paths and [path for path in paths if not path.exists()] == []
    found = [path for pattern in ("libs/*/*", "services/*/*", "cli/*") for path in ROOT.glob(f"{pattern}/__init__.py")]
    assert sorted(packages) == sorted(str(path.parent.relative_to(ROOT)) for path in found)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_tables_and_headings_stand_apart(page):
    """Markdown takes a line right under a table for one more row."""
    lines = without_code_blocks(page).splitlines()
    for pair in filter(all, itertools.pairwise(lines)):
        assert len({line.startswith("|") for line in pair}) == 1 and not any(line[0] == "#" for line in pair), pair
