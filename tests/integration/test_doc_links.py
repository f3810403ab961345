"""Check that every relative link in the manual names an existing file and heading."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGE_PATHS = [ROOT / "README.md", ROOT / "benchmarks/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_prose(page_path: Path) -> str:
    """Return the Markdown of `page_path` without its fenced code blocks."""
    return re.sub(r"^ *```.*?^ *```", "", page_path.read_text(encoding="utf-8"), flags=re.S | re.M)


def list_anchors(page_path: Path) -> set[str]:
    """Return the anchors that GitHub generates for the headings of `page_path`."""
    headings = re.findall(r"^#{1,6} +(.*?) *$", read_prose(page_path), re.M)
    titles = [re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading) for heading in headings]
    slug_counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{index}" if index else slug for slug, count in slug_counts.items() for index in range(count)}


def find_broken_links(page_path: Path) -> list[str]:
    """Return the relative links of `page_path` whose file or anchor does not exist."""
    broken_links = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page_path))):
        url = urlsplit(link)
        if url.scheme:
            continue
        target_path = page_path.parent / unquote(url.path) if url.path else page_path
        has_anchor = bool(url.fragment) and target_path.suffix == ".md"
        if not target_path.exists() or (has_anchor and unquote(url.fragment) not in list_anchors(target_path)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: str(path.relative_to(ROOT)))
def test_relative_links_resolve(page_path):
    assert find_broken_links(page_path) == []


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "target.md").write_text("# The `full` recipes\n## Limits\n## Limits\n```sh\n# comment\n```\n")
    valid_links = ["target.md", "target.md#the-full-recipes", "target.md#limits-1", "#title", "https://example.org/a"]
    broken_links = ["missing.md", "target.md#comment", "target.md#limits-2", "#missing"]
    page_path = tmp_path / "page.md"
    links = "\n".join(f"[`text`]({link})" for link in valid_links + broken_links)
    page_path.write_text(f"# Title\n`f[0](code)`\n{links}\n")
    assert find_broken_links(page_path) == broken_links
