"""This module maps method names to their classes, which are imported lazily."""

from collections.abc import Callable, Sequence
from pathlib import Path

from openworld.logic import fragments
from openworld.logic.formula import Formula
from openworld.plugins import ModelSpec, build_registry
from openworld.settings import Settings
lazy from openworld.methods.base import Method

BUILT_IN: dict[str, ModelSpec[Method]] = {
    "traversal": ModelSpec.from_builtin_package("methods.traversal", "Traversal"),
    "popularity": ModelSpec.from_builtin_package("methods.popularity", "Popularity"),
    "gqe": ModelSpec.from_builtin_package("methods.gqe", "GQE"),
    "gqe-l1": ModelSpec.from_builtin_package("methods.gqe_l1", "GQEL1"),
    "query2box": ModelSpec.from_builtin_package("methods.query2box", "Query2Box"),
    "betae": ModelSpec.from_builtin_package("methods.betae", "BetaE"),
    "query2particles": ModelSpec.from_builtin_package("methods.query2particles", "Query2Particles"),
    "fuzzqe": ModelSpec.from_builtin_package("methods.fuzzqe", "FuzzQE"),
    "perm": ModelSpec.from_builtin_package("methods.perm", "PERM"),
    "lmpnn": ModelSpec.from_builtin_package("methods.lmpnn", "LMPNN"),
    "clmpt": ModelSpec.from_builtin_package("methods.clmpt", "CLMPT"),
    "gnn-qe": ModelSpec.from_builtin_package("methods.gnn_qe", "GNNQE"),
    "ultraquery": ModelSpec.from_builtin_package("methods.ultraquery", "UltraQuery"),
    "cqd-co": ModelSpec.from_builtin_package("methods.cqd_co", "CQDCO"),
    "cqd-beam": ModelSpec.from_builtin_package("methods.cqd_beam", "CQDBeam"),
    "qto": ModelSpec.from_builtin_package("methods.qto", "QTO"),
    "fit": ModelSpec.from_builtin_package("methods.fit", "FIT"),
    "calibrated": ModelSpec.from_builtin_package("methods.calibrated", "Calibrated"),
    "instant": ModelSpec.from_builtin_package("methods.instant", "Instant"),
}
# Each built-in method's `supports`, without its class and so without torch. A contract test compares the two.
FRAGMENTS: dict[str, Callable[[Formula], bool]] = {
    **dict.fromkeys(["gqe", "gqe-l1", "query2box", "perm"], fragments.is_positive_tree),
    **dict.fromkeys(["betae", "query2particles", "fuzzqe", "gnn-qe", "ultraquery"], fragments.is_tree),
    **dict.fromkeys(["lmpnn", "clmpt"], fragments.has_relaxed_query_graphs),
    "cqd-co": fragments.has_query_graphs,
    **dict.fromkeys(
        ["traversal", "popularity", "cqd-beam", "qto", "fit", "calibrated", "instant"], fragments.is_any_formula
    ),
}
DEFAULT_METHODS = [name for name in BUILT_IN if name != "ultraquery"]  # which downloads its weights
UNTRAINED_METHOD = "instant"  # answers on a graph that nothing was trained on


def load_method_registry(plugins: Sequence[Path] = ()) -> dict[str, ModelSpec[Method]]:
    """Return the built-in methods and those of the files `plugins`. Only a plugin makes this import torch."""
    return build_registry(BUILT_IN, plugins, Method, Settings) if plugins else dict(BUILT_IN)


def list_supporting_methods(formula: Formula, methods: dict[str, ModelSpec[Method]]) -> list[str]:
    """Return the names of the `methods` that can answer `formula`. Only a plugin's class is loaded."""
    return [name for name, spec in methods.items() if (FRAGMENTS.get(name) or spec.load().supports)(formula)]
