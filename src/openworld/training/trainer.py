"""Implements the one training loop, for link predictors and query methods alike."""

import logging
import math
import time
from collections.abc import Callable

from torch import Tensor

from openworld.errors import DivergenceError
from openworld.settings import OptimiserSettings
from openworld.training.capture import accelerate_step
from openworld.training.checkpoint import Checkpoint, TrainingProgress
from openworld.training.step import Objective, TrainingStep
from openworld.utils.progress import track_progress
from openworld.utils.runtime import release_freed_memory
from openworld.utils.serialization import Record

logger = logging.getLogger(__name__)


def train(
    objective: Objective,
    settings: OptimiserSettings,
    *,
    name: str,
    seed: int,
    checkpoint: Checkpoint | None = None,
    on_validation: Callable[[list[Record]], None] | None = None,
    keep_last: bool = False,
) -> TrainingProgress:
    """Train `objective.model` until the steps end or early stopping applies, and return the progress.

    `settings` gives the optimiser and the validation schedule, `name` labels the log, and `seed` determines the
    batches. Training resumes from `checkpoint`, and calls `on_validation` with the history after each validation. The
    model is left with its best weights, or with its last if `keep_last` is set.
    """
    model = objective.model
    training_step = TrainingStep(objective, settings, seed)
    optimiser = training_step.optimiser
    progress = checkpoint.restore(model, optimiser) if checkpoint else TrainingProgress()
    started = time.perf_counter() - (progress.history[-1]["seconds"] if progress.history else 0)
    model.train()
    accelerate_step(training_step, name)
    stops = sorted(
        {math.ceil(objective.steps * (index + 1) / settings.validations) for index in range(settings.validations)}
    )
    with track_progress("step", objective.steps, progress.step) as progress_task:
        for stop in (stop for stop in stops if stop > progress.step):
            if progress.validations_since_best >= settings.patience and not keep_last:
                break
            release_freed_memory()
            model.train()
            total: Tensor | float = 0.0
            for step in range(progress.step, stop):
                total = total + training_step.run(step)
                progress_task.advance()
            loss = float(total) / (stop - progress.step)
            if not math.isfinite(loss):
                raise DivergenceError(
                    f"{name} diverged before step {stop}. Lower its learning_rate, or set warmup_steps."
                )
            release_freed_memory()
            model.eval()
            point = {"step": stop, "loss": loss, "validation": objective.validate()}
            progress_task.validation = point["validation"]
            progress.history.append({**point, "seconds": time.perf_counter() - started})
            logger.info(
                "%s: step %d of %d, loss %.4f, validation %.4f",
                name,
                stop,
                objective.steps,
                loss,
                point["validation"],
            )
            if progress.validations_since_best == 0 or keep_last:
                progress.best_weights = {key: value.clone() for key, value in model.state_dict().items()}
            if checkpoint:
                checkpoint.save(model, optimiser, progress)
            if on_validation:
                on_validation(progress.history)
    model.load_state_dict(progress.best_weights)
    model.eval()
    return progress
