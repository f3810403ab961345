"""Translates the comparisons of the formula language into filters. A constant's spelling gives its datatype."""

import json
import re

from openworld.logic.formula import Expression, Filter, Term

NUMBER_PATTERN = r"-?([0-9]+|[0-9]*\.[0-9]+)([eE]-?[0-9]+)?"
DATE_PATTERN = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:.]+Z?)?"
OPERATORS = {"≤": "<=", "≥": ">="}


def build_comparison(left: Term | str, operator: str, right: Term | str) -> Filter:
    """Return the filter `left operator right`. A string is a constant as written, with any quotes.

    A number is compared with numbers, a date with the same prefix of dates and times, and other text with text.
    """
    constant = next((side for side in (left, right) if isinstance(side, str)), None)

    def translate(side: Term | str) -> Expression:
        if constant is None or re.fullmatch(NUMBER_PATTERN, constant):
            return (side,)
        text = json.loads(constant, strict=False) if constant.startswith('"') else constant
        if isinstance(side, str):
            return (json.dumps(text, ensure_ascii=False),)
        is_date = re.fullmatch(DATE_PATTERN, text)
        test: Expression = ("REGEX(STR(", side, '), "^[0-9]{4}-[0-9]{2}")') if is_date else ("!ISNUMERIC(", side, ")")
        string: Expression = ("IF(", *test, ", STR(", side, "), 1 / 0)")  # an error fails the comparison
        return ("SUBSTR(", *string, f", 1, {len(text)})") if is_date else string

    operator = f" {OPERATORS.get(operator, operator)} "
    return Filter((*translate(left), operator, *translate(right)), (left, operator, right))


def build_equality(term: Term, text: str) -> Filter:
    """Return the filter that `term` is a literal that is written as `text`, or is the same number."""
    quoted_text = json.dumps(text, ensure_ascii=False)
    number: Expression = (" || ", term, f" = {text}") if re.fullmatch(NUMBER_PATTERN, text) else ()
    return Filter(("ISLITERAL(", term, ") && STR(", term, f") = {quoted_text}", *number), (term, f" = {quoted_text}"))
