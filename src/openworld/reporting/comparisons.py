"""Formats the paired significance tests as tables and as sentences."""

import math

from openworld.reporting.accuracy import METRIC_TITLES, NEW_MRR_NOTE, build_method_table
from openworld.reporting.estimates import Estimate, PairedDifference
from openworld.reporting.scores import Scores, ShapeGroup
from openworld.reporting.tables import Cell, Table

MIN_DISPLAYED_P_VALUE = 0.001


def _format_p_value(p_value: float) -> str:
    """Format `p_value`, rounded up."""
    if p_value < MIN_DISPLAYED_P_VALUE:
        return f"<{MIN_DISPLAYED_P_VALUE}"
    return f"{math.ceil(round(1000 * p_value, 6)) / 1000:.3f}"


def _format_p_equation(p_value: float) -> str:
    """Format `p_value` as `p = 0.012` or `p < 0.001`, with no-break spaces."""
    text = f"p < {MIN_DISPLAYED_P_VALUE}" if p_value < MIN_DISPLAYED_P_VALUE else f"p = {_format_p_value(p_value)}"
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def _format_significance(comparison: PairedDifference) -> str:
    if not comparison.is_significant:
        return "not told apart"
    direction = "ahead" if comparison.difference > 0 else "behind"
    return direction if comparison.covers_seeds else f"{direction} on these queries"


def build_difference_cells(comparison: PairedDifference) -> list[Cell]:
    """Return the cells for the gap, the adjusted p-value and the verdict of `comparison`."""
    return [
        Cell.from_fraction(Estimate(comparison.difference, interval=comparison.interval)),
        Cell(_format_p_value(comparison.p_value), comparison.p_value),
        Cell(_format_significance(comparison)),
    ]


def format_adjustment_note(test_count: int, row_count: int) -> list[str]:
    """Return the note on Holm's adjustment for `test_count` tests, if any, in a table with `row_count` gaps."""
    tests = f"all {test_count} pairs of methods" if test_count > row_count else f"{test_count} comparisons"
    return [f"The p-values and verdicts are adjusted for {tests}; the intervals are not."] if test_count > 1 else []


def build_paired_test_table(scores: Scores, group: ShapeGroup, metric: str = "mrr") -> Table | None:
    """Build the table of paired tests of `metric` in `scores` on `group`, or return None without two methods."""
    if len(scores.rank_methods(group.shapes, metric)) < 2:
        return None
    get_name = scores.presentation.get_name
    reference, differences = scores.compare_methods(group.shapes, metric, scores.compare_with)
    rows = [(reference, [Cell(""), Cell(""), Cell("reference")])]
    rows += [(label, build_difference_cells(comparison)) for label, comparison in differences.items()]
    notes = [NEW_MRR_NOTE] if metric == "mrr_new" else []
    notes += format_adjustment_note(next(iter(differences.values())).test_count, len(differences))
    if scores.compare_with and scores.compare_with != reference:
        notes.append(f"{get_name(scores.compare_with)} has no such figure, so the best method is the reference.")
    slug = f"{group.slug}-paired" if metric == "mrr" else f"{group.slug}-paired-{metric}"
    title = f"{group.title}: points of {METRIC_TITLES[metric]} against {get_name(reference)}"
    return build_method_table(scores, slug, title, ["Gap", "p", "Verdict"], rows, notes=notes, shows_bounds=True)


def summarize_best_method(scores: Scores, group: ShapeGroup) -> str:
    """Return the best method's lead in `scores` on `group`, and its significance before and after adjusting."""
    if not scores.rank_methods(group.shapes):
        return "No method here answers all of these shapes."
    best, differences = scores.compare_methods(group.shapes)
    if not differences:
        return f"Only {scores.presentation.get_name(best)} answers all of these shapes."
    second_best, lead = next(iter(differences.items()))
    high, low = (-100 * bound for bound in lead.interval)
    covers_seeds = all(comparison.covers_seeds for comparison in differences.values())
    sentence = (
        f"{-100 * lead.difference:z.1f} points ahead of {scores.presentation.get_name(second_best)}"
        f"{'' if covers_seeds else ' on these queries, with one training seed'} (95% interval {low:z.1f} to {high:z.1f}"
    )
    adjustment = f"adjusting for all {lead.test_count} pairs of methods"
    tied_names = scores.presentation.join_names(
        label for label, comparison in differences.items() if not comparison.is_significant
    )
    if lead.test_count == 1:
        return f"{sentence}; {_format_p_equation(lead.p_value)}).{' The two are not told apart.' if tied_names else ''}"
    if not tied_names:
        return f"{sentence}; {_format_p_equation(lead.p_value)} after {adjustment})."
    return (
        f"{sentence}; {_format_p_equation(lead.unadjusted_p_value)} for this pair alone). "
        f"After {adjustment}, it is not told apart from {tied_names}."
    )
