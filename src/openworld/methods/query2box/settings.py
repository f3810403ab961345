"""This module defines the settings and recipes of `query2box`."""

from typing import Annotated, ClassVar

from pydantic import Field

from openworld.methods.gqe_l1.settings import GQEL1Settings
from openworld.methods.settings import (
    KGREASONING_RECIPE,
)
from openworld.settings import Recipes


class Query2BoxSettings(GQEL1Settings):
    """These settings configure Query2Box."""

    inside_weight: Annotated[float, Field(ge=0, le=1)] = 0.02
    """The distance inside a box has this weight α, where the distance outside has weight 1."""

    recipes: ClassVar[Recipes] = GQEL1Settings.recipes | {
        "large": GQEL1Settings.recipes["large"] | {"steps": 8000, "learning_rate": 0.001},
        "published": KGREASONING_RECIPE | {"dim": 400},
    }
    recipes["full"] = recipes["full"] | {"dim": 400, "steps": 20_000}
