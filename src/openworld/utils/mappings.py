"""Merges nested dictionaries."""

from typing import Any


def deep_merge(base: Any, overlay: Any) -> Any:
    """Merge `overlay` into a copy of `base` recursively. Unless both are dictionaries, `overlay` replaces `base`."""
    if not isinstance(base, dict) or not isinstance(overlay, dict):
        return overlay
    return base | {key: deep_merge(base.get(key), value) for key, value in overlay.items()}
