"""This module defines the settings and recipes of `calibrated`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from openworld.methods.calibrated.reranker_settings import CalibrationSettings
from openworld.methods.search.settings import Grid, SolverSettings
from openworld.predictors.paths.settings import MiningSettings
from openworld.search.settings import AtLeastOne
from openworld.settings import Fold, HidingScheme, MemoryEstimate, Recipes, StrictModel
from openworld.utils.work_sizes import MIN_CHUNK_ROWS

BYTES_PER_TAIL = 12  # of a row whose features are extracted: its scores and two temporaries


class FoldSettings(StrictModel):
    """These settings select the training edges that are hidden, so that the reranker can learn from them."""

    count: Annotated[int, Field(ge=0, le=100)] = 3
    """This many folds are hidden in turn. With 0, the reranker learns from the validation edges alone."""
    fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.25
    """A fold holds about this fraction of the training edges."""
    scheme: HidingScheme | Literal["auto"] = "auto"
    """A fold holds groups of edges that imply each other (`implied`), single edges (`independent`), or single edges
    whose entities no visible edge joins (`unlinked`). `auto` selects the scheme that is most like the validation split.
    """


class CalibratedSettings(SolverSettings):
    """These settings configure `calibrated`."""

    uses_cpu_threads: ClassVar[bool] = True  # it mines rules
    stores_tables: ClassVar[bool] = True
    qa_priority: ClassVar[int] = 1

    tune: bool = False  # validation queries barely distinguish the powers
    exists: Literal["max", "probabilistic-sum", "bounded-sum"] = "probabilistic-sum"
    exists_power: AtLeastOne = 1.5
    width: PositiveInt | None = 128
    candidates: PositiveInt = 128
    """The reranker scores this many tails of each (head, relation) row."""
    paths: MiningSettings | None = MiningSettings()
    """These settings limit the mining of path rules. Null omits their candidates and features."""
    shortlist: PositiveInt | None = 256
    """The predictor and the path rules exchange the probabilities of this many top tails per row. Null means all."""
    short_rules: bool = True
    """If true, the confidences of all rules of one and two steps are features."""
    association_rules: bool = True
    """If true, the confidences of rules with constants are features."""
    neighbors: NonNegativeInt = 32
    """The edges of this many nearest neighbours of the head and of the tail are features."""
    neighbor_pool: PositiveInt | None = 16_384
    """Neighbours are taken from this many entities with the most edges. Null means all, which takes quadratic time."""
    regressors: PositiveInt | None = 512
    """An entity's degree in a relation is predicted from this many of the most widespread relations. Null means all."""
    folds: FoldSettings = FoldSettings()
    """These settings select the training edges that the reranker learns from."""
    learn_from_validation: bool = False
    """If true, the reranker also learns from the validation edges, and every table says so."""
    missing_fraction: Annotated[float, Field(gt=0, le=1)] = 0.1
    """A score is the probability of being in a held-out split with this many edges for each training edge."""
    calibration: CalibrationSettings = CalibrationSettings()
    """These settings configure the reranker and its training."""

    grid: ClassVar[Grid] = {"exists_power": [1.0, 1.5, 3.0]}
    recipes: ClassVar[Recipes] = {
        # A few hundred validation edges are too few to learn a vector for each relation.
        "small": {"calibration": {"hidden": 32, "learning_rate": 1e-5, "epochs": 4}},
        "medium": {"beam": 16, "calibration": {"rows": 15_000}},
        "large": {
            "beam": 4,
            "paths": {"paths_followed": 2000, "traits": 24},
            "calibration": {"hidden": 96, "batch_size": 8192},
        },
    }

    @property
    def fitted_on_validation(self) -> bool:  # type: ignore[override]
        """Return whether the reranker learns from the validation edges."""
        return self.learn_from_validation or not self.folds.count

    def list_folds(self) -> list[Fold]:
        folds = self.folds
        return [Fold(index=index, fraction=folds.fraction, scheme=folds.scheme) for index in range(folds.count)]

    def memory(self, entity_count: int, relation_count: int, key: str) -> MemoryEstimate:
        hint = "Drop the entities that no query needs, or leave this method out of `methods`"
        chunk_bytes = BYTES_PER_TAIL * MIN_CHUNK_ROWS * entity_count
        return super().memory(entity_count, relation_count, key) | {hint: chunk_bytes}
