"""Count the SELECT queries of sib-swiss/sparql-examples that parse, and the reasons for which the others do not.

OPENWORLD_SPARQL_EXAMPLES must name a checkout of that repository.
"""

import os
import re
from collections import Counter
from pathlib import Path

import pyoxigraph as ox

from openworld.errors import OpenWorldError
from openworld.logic.parser import parse_question

SELECT_IRI = "http://www.w3.org/ns/shacl#select"


def main() -> None:
    """Print the number of queries that parse, and the count of each error."""
    paths = sorted((Path(os.environ["OPENWORLD_SPARQL_EXAMPLES"]) / "examples").rglob("*.ttl"))
    quads = (quad for path in paths for quad in ox.parse(path=path, base_iri="file:///", lenient=True))
    texts = [quad.object.value for quad in quads if quad.predicate.value == SELECT_IRI]  # type: ignore[union-attr]
    reasons: Counter[str] = Counter()
    for text in texts:
        try:
            parse_question(text)
        except OpenWorldError as error:
            reasons[re.sub(r"\?\w+", "?x", str(error).partition(". ")[0])] += 1
    count = len(texts) - reasons.total()
    print(f"{count:,} of {len(texts):,} queries parse ({count / len(texts):.1%}).")
    for reason, reason_count in reasons.most_common():
        print(f"{reason_count:5} {reason}")


if __name__ == "__main__":
    main()
