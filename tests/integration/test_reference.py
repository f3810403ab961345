"""The pages that scripts/generate_reference.py generates."""

import re
import runpy
from pathlib import Path

import pytest
from pydantic import BaseModel

ROOT = Path(__file__).parents[2]


class BaseSettings(BaseModel):
    steps: int = 1
    """The number of
    updates."""
    undocumented: int = 1


class DerivedSettings(BaseSettings):
    steps: int = 2


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "scripts/generate_reference.py"))


@pytest.fixture(scope="module")
def pages(generator):
    return generator["generate_pages"]()


@pytest.mark.parametrize("file_name", ["settings.md", "commands.md", "api.md"])
def test_page_is_current(pages, file_name):
    stored_text = (ROOT / "docs/reference" / file_name).read_text(encoding="utf-8")
    assert stored_text == pages[file_name], "Run `python scripts/generate_reference.py`."


def test_every_setting_has_docstring(generator):
    undocumented = {
        f"{generator['get_defining_type'](model_type, name).__name__}.{name}"
        for model_type, name in generator["list_settings"]()
        if not generator["get_meaning"](model_type, name)
    }
    assert sorted(undocumented) == []


def test_every_setting_has_table_row(generator, pages):
    listed_names = set(re.findall(r"^\| `(\w+)` \|", pages["settings.md"], re.MULTILINE))
    assert listed_names == {name for _, name in generator["list_settings"]()}
    assert {"steps", "learning_rate", "symmetric", "beam"} <= listed_names


def test_overridden_default_inherits_docstring(generator):
    assert generator["get_meaning"](DerivedSettings, "steps") == "The number of updates."
    assert generator["get_meaning"](DerivedSettings, "undocumented") == ""
