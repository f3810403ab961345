"""This module defines the settings of `traversal`."""

from typing import ClassVar

from openworld.settings import Settings


class TraversalSettings(Settings):
    """The traversal baseline has no settings of its own."""

    uses_gpu: ClassVar[bool] = False  # it only looks up edges
