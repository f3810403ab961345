"""Sets the size of one operator call for each device type. These sizes affect only speed, memory and rounding."""

from dataclasses import dataclass

lazy import torch


@dataclass(frozen=True)
class WorkSizes:
    """Bounds the tensors that scoring, search and training process at once.

    Attributes:
        tile_elements: Elements of a temporary that several element-wise operators read in turn.
        pass_elements: Entries of a [rows, entities] table in one matrix product or one pass of the solver.
        batch_scores: Scores in one batch of the evaluator.
        search_memory_mb: The solver's cache and working memory, where a method's settings give no `memory_mb`.
        min_rows: Rows of a solver's pass or an evaluator's batch on a large graph. Each one reads all entity vectors.
    """

    tile_elements: int
    pass_elements: int
    batch_scores: int
    search_memory_mb: int
    min_rows: int = 64


# A CPU is fastest when temporaries stay in its cache. A GPU is fastest with few, large kernel launches.
CPU_SIZES = WorkSizes(tile_elements=2**18, pass_elements=2**21, batch_scores=2**23, search_memory_mb=1024)
GPU_SIZES = WorkSizes(tile_elements=2**26, pass_elements=2**26, batch_scores=2**26, search_memory_mb=4096)

MIN_CHUNK_ROWS = 256


def get_work_sizes(device: torch.device) -> WorkSizes:
    """Return the sizes that suit `device`."""
    return CPU_SIZES if device.type == "cpu" else GPU_SIZES


def get_chunk_row_count(device: torch.device, entity_count: int) -> int:
    """Return how many (head, relation) rows of `entity_count` scores a predictor computes in one call on `device`."""
    if device.type == "cpu":
        return MIN_CHUNK_ROWS
    return max(MIN_CHUNK_ROWS, GPU_SIZES.pass_elements // max(entity_count, 2**13))
