"""Define the settings of the `ultra` predictor."""

from openworld.predictors.settings import PredictorSettings
from openworld.settings import InputPath, format_pretraining_caveat


class UltraSettings(PredictorSettings):
    """These settings configure the `ultra` predictor, which is not trained."""

    model: str = "ultra"
    weights: InputPath | None = None
    """This is the path of a checkpoint in the format of ULTRA's authors; null uses their ultra_3g.pth."""

    def caveats(self) -> list[str]:
        return [format_pretraining_caveat("FB15k-237, WN18RR or CoDEx-M", self.weights, "ultra_3g.pth")]
