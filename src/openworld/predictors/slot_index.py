"""Map integer keys to cache slots, with storage and search on a device."""

import torch
from torch import Tensor

SENTINEL_KEY = 2**62  # above every key, so that a binary search never runs past the end


class SlotIndex:
    """Assign consecutive slots to keys in insertion order, on `device`. Memory is linear in the number of keys."""

    def __init__(self, device: torch.device) -> None:
        self._keys = torch.full((1,), SENTINEL_KEY, device=device)  # sorted
        self._slots = torch.full((1,), -1, device=device)

    def __len__(self) -> int:
        return len(self._keys) - 1

    def clear(self) -> None:
        """Remove all keys."""
        self._keys, self._slots = self._keys[-1:], self._slots[-1:]

    def find_slots(self, keys: Tensor) -> Tensor:
        """Return the slot of each of `keys`, or -1 for a key that is absent."""
        positions = torch.searchsorted(self._keys, keys)
        return torch.where(self._keys[positions] == keys, self._slots[positions], -1)

    def add_keys(self, keys: Tensor) -> None:
        """Assign the next slots to `keys`, which must be sorted, distinct and absent. The merge takes linear time."""
        old_count = len(self._keys)
        positions = torch.arange(old_count + len(keys), device=keys.device)
        offsets = positions[: len(keys)]
        is_new = torch.zeros_like(positions).index_fill_(0, torch.searchsorted(self._keys, keys) + offsets, 1)
        new_counts = is_new.cumsum(0)
        order = torch.where(is_new.bool(), new_counts + (old_count - 1), positions - new_counts)
        self._slots = torch.cat([self._slots, offsets + len(self)]).index_select(0, order)
        self._keys = torch.cat([self._keys, keys]).index_select(0, order)
