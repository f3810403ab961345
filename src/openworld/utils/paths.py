"""Locates the installed package and the project files."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel carries the workflow and the data inside the package; a checkout has them at its root.
PROJECT_DIRECTORY = (
    PACKAGE_DIRECTORY / "project" if (PACKAGE_DIRECTORY / "project").is_dir() else PACKAGE_DIRECTORY.parents[1]
)
