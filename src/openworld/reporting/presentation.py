"""Assigns each method and link predictor the display name, position and colour that all tables and figures use."""

import colorsys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from openworld.artifacts.loading import Results
from openworld.reporting.tables import Table

PALETTE = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"),
    *("#1b2a6b", "#f2c200", "#00594c", "#8b0a3c", "#5b1a8f", "#b8864b", "#e6007e", "#222222", "#00b386", "#4d5bff"),
)
MARKERS = "os^Dv"
HUE_STEP = 0.381966  # the golden angle, as a fraction of the colour wheel


@dataclass(frozen=True)
class Presentation:
    """This class holds the config's `report` key, and the labels of all models of an experiment."""

    display_names: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()
    labels: Sequence[str] = ()  # a label's index selects its colour and marker

    @classmethod
    def from_results(cls, results: Results) -> Presentation:
        """Return the presentation of `results`. A method keeps its colour when another one has no result."""
        settings = results.config.get("report", {})
        runs = (run for dataset in results.datasets for run in (*dataset.predictors, *dataset.methods))
        labels = list(dict.fromkeys([*results.config.get("methods", ()), *(run.label for run in runs)]))
        return cls(settings.get("labels", {}), settings.get("order", ()), labels)

    def get_name(self, label: str) -> str:
        """Return the display name of the model `label`."""
        return self.display_names.get(label, label)

    def join_names(self, labels: Iterable[str]) -> str:
        """Return the display names of `labels`, separated by commas."""
        return ", ".join(map(self.get_name, labels))

    def get_position(self, label: str) -> int:
        """Return the sort key of `label`: its index in `order`, or the same larger value for all other labels."""
        return self.order.index(label) if label in self.order else len(self.order)

    def get_color(self, label: str) -> str:
        """Return the colour of the model `label`, as #rrggbb."""
        if (index := self.labels.index(label)) < len(PALETTE):
            return PALETTE[index]
        channels = colorsys.hsv_to_rgb(index * HUE_STEP % 1, 0.75, 0.55 + 0.15 * (index % 3))
        return f"#{bytes(round(255 * channel) for channel in channels).hex()}"

    def get_marker(self, label: str) -> str:
        """Return the Matplotlib marker of the model `label`, which distinguishes curves in greyscale."""
        return MARKERS[self.labels.index(label) % len(MARKERS)]

    def apply(self, table: Table) -> Table:
        """Return `table`, whose row labels are models, with their display names and in the configured order."""
        return replace(
            table,
            rows=sorted(table.rows, key=lambda row: self.get_position(row[0])),
            display_names=self.display_names,
            models={label: label for label, _ in table.rows},
        )
