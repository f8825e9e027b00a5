"""The manual's links lead somewhere, and the messages that it quotes exist."""

import re

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


def test_troubleshooting_quotes_real_messages():
    files = [path for folder in ("src", "cuda") for path in (ROOT / folder).rglob("*.c")]
    source = re.sub(r'"\s+"', "", "".join(path.read_text() for path in files))
    rows = re.findall(
        r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE
    )
    quoted = [part for row in rows for text in row.split("`")[1::2] for part in text.split(" … ")]
    assert len(quoted) > len(rows) > 30
    assert [part for part in quoted if part not in source] == []
