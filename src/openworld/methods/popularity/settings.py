"""This module defines the settings of `popularity`."""

from typing import ClassVar

from openworld.settings import Settings


class PopularitySettings(Settings):
    """The popularity baseline has no settings of its own."""

    uses_gpu: ClassVar[bool] = False  # it only looks up edges
