"""Writes the page's tables and figures as files."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from openworld.artifacts.loading import Dataset
from openworld.reporting.canvas import RenderedFigure
from openworld.reporting.latex import format_latex_figure, format_latex_table
from openworld.reporting.table_formats import to_csv, to_markdown
from openworld.reporting.table_pdf import render_table_pdf
from openworld.reporting.tables import Table
from openworld.utils.serialization import write_text

FORMAT_NAMES = {"tex": "LaTeX", "csv": "CSV", "pdf": "PDF", "md": "Markdown"}


@dataclass
class Exports:
    """This class collects each table and figure of the page as files, so that the two cannot differ."""

    files: dict[str, bytes] = field(default_factory=dict)

    def add(self, dataset: Dataset, content: Table | RenderedFigure) -> dict[str, str]:
        """Add the files of `content`, a table or figure of `dataset`, and return each format's relative URL by name."""
        if isinstance(content, RenderedFigure):
            directory, name = "figures", f"{dataset.name}-{content.data.slug}"
            texts, pdf = (
                {"tex": format_latex_figure(content.data, f"{name}.pdf"), "csv": to_csv(content.data)},
                content.pdf,
            )
        else:
            directory, name, pdf = "tables", f"{dataset.name}-{content.slug}", render_table_pdf(content)
            texts = {
                "tex": format_latex_table(content),
                "csv": to_csv(content),
                "md": to_markdown(content),
            }
        bytes_by_suffix = {suffix: text.encode() for suffix, text in texts.items()} | {"pdf": pdf}
        self.files |= {f"{directory}/{name}.{suffix}": encoded for suffix, encoded in bytes_by_suffix.items()}
        return {
            format_name: quote(f"{directory}/{name}.{suffix}")
            for suffix, format_name in FORMAT_NAMES.items()
            if suffix in bytes_by_suffix
        }

    def write(self, directory: Path) -> None:
        """Write the files to `directory`, and delete the obsolete exports of a previous report, but no user files."""
        index_file = directory / ".exported"
        previous_files = index_file.read_text("utf-8").splitlines() if index_file.exists() else []
        for name in set(previous_files) - set(self.files):
            (directory / Path(name).parent.name / Path(name).name).unlink(missing_ok=True)
        write_text(index_file, "\n".join(self.files))
        for name, content in self.files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(content)
