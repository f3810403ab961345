"""Publishes a plan's results under results/<name>/."""

from openworld.artifacts.manifests import read_plan
from openworld.artifacts.publishing import publish


def publish_plan(plan: str) -> None:
    """Publish the finished results of the plan whose fingerprint is `plan`."""
    publish(read_plan(plan), ended=True, force=True)
