"""This module defines the settings of `ultraquery`."""

from openworld.settings import Fraction, InputPath, Settings, format_pretraining_caveat


class UltraQuerySettings(Settings):
    """These settings configure UltraQuery."""

    weights: InputPath | None = None
    """This is the path of a checkpoint in the authors' format. Null means their ultraquery.pth."""
    threshold: Fraction = 0.0
    """Memberships up to this value are set to 0 before a projection. Use 0.8 with weights trained on one hop."""

    def caveats(self) -> list[str]:
        return [format_pretraining_caveat("FB15k-237, WN18RR, CoDEx-M or NELL995", self.weights, "ultraquery.pth")]
