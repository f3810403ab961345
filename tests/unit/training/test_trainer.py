import time

import numpy as np
import pytest
import torch
from helpers.methods import build_test_method, make_objective

from openworld.errors import OpenWorldError
from openworld.settings import OptimiserSettings
from openworld.training.checkpoint import Checkpoint
from openworld.training.trainer import train
from openworld.utils.serialization import write_atomically


class ScriptedObjective:
    """Its one weight rises by the same amount at every step, and its validation figures are given."""

    def __init__(self, figures, loss=lambda weight: -weight):
        self.model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(self.model.weight)
        self.figures, self.steps, self.loss_of = iter(figures), len(figures), loss

    def loss(self, step, random):
        return self.loss_of(self.model.weight.sum())

    def validate(self):
        return next(self.figures)

    def run(self, **overrides):
        settings = OptimiserSettings(
            **{"validations": self.steps, "learning_rate": 1, "schedule": "constant", **overrides}
        )
        return train(self, settings, name="scripted", seed=0)


def test_train_restores_best_checkpoint():
    objective = ScriptedObjective([0.2, 0.5, 0.3])
    assert objective.run().best["step"] == 2
    assert objective.model.weight.item() == pytest.approx(2)


def test_train_stops_early_after_patience_validations():
    assert ScriptedObjective([0.2, 0.5, 0.3, 0.5, 0.9, 1.0]).run(patience=2).step == 4


@pytest.mark.parametrize(
    ("schedule", "rates"), [("fifths", [1, 1, 0.2, 0.04]), ("linear", [1, 1, 1, 0.5]), ("tenth", [1, 1, 0.1, 0.1])]
)
def test_schedules(schedule, rates):
    objective = ScriptedObjective([1, 2, 3, 4])
    objective.run(schedule=schedule)
    assert objective.model.weight.item() == pytest.approx(sum(rates))


def test_divergence_raises_error_with_hint():
    with pytest.raises(OpenWorldError, match=r"scripted diverged.*learning_rate"):
        ScriptedObjective([0.1, 0.2], loss=lambda weight: weight * np.nan).run()


class Interrupted(Exception):
    pass


def run(checkpoint=None, stop_after=None):
    """With dropout, so that the random state matters too. Returns the weights, and the steps that were validated."""
    method = build_test_method("query2particles", {"steps": 12, "validations": 4, "batch_size": 24, "dropout": 0.2})
    objective, validated = make_objective(method), []
    objective.validate = lambda: float(method.offsets.detach().abs().sum())

    def on_validation(history):
        validated.append(history[-1]["step"])
        if len(history) == stop_after:
            raise Interrupted

    train(objective, method.settings, name="test", seed=0, checkpoint=checkpoint, on_validation=on_validation)
    return torch.nn.utils.parameters_to_vector(method.parameters()), validated


@pytest.mark.parametrize(
    ("problem", "steps"), [(None, [9, 12]), ("other job", [3, 6, 9, 12]), ("cut short", [3, 6, 9, 12])]
)
def test_resumed_run_equals_uninterrupted_run(tmp_path, problem, steps):
    path = tmp_path / "checkpoint"
    with pytest.raises(Interrupted):
        run(Checkpoint(path, "mine"), stop_after=2)
    if problem == "cut short":
        path.write_bytes(path.read_bytes()[:-100])
    weights, validated = run(Checkpoint(path, "other" if problem == "other job" else "mine"))
    assert validated == steps
    assert torch.equal(weights, run()[0])


def test_cpu_time_excludes_waiting_and_continues_after_resume(tmp_path):
    def validate_slowly():
        end_time = time.process_time() + 0.05
        while time.process_time() < end_time:
            pass
        time.sleep(0.1)
        return next(figures)

    def train_until_figures_end():
        objective = ScriptedObjective([0] * 3)
        objective.validate = validate_slowly
        checkpoint = Checkpoint(tmp_path / "checkpoint", "mine")
        return train(objective, OptimiserSettings(validations=3), name="scripted", seed=0, checkpoint=checkpoint)

    figures = iter([0.1, 0.2])
    with pytest.raises(StopIteration):
        train_until_figures_end()
    figures = iter([0.3])
    history = train_until_figures_end().history
    cpu_steps, wall_steps = (np.diff([0, *(point[key] for point in history)]) for key in ("cpu_seconds", "seconds"))
    assert len(history) == 3
    assert min(cpu_steps) >= 0.05
    assert min(wall_steps - cpu_steps) >= 0.05


def test_interrupted_atomic_write_keeps_previous_file(tmp_path):
    def write_half():
        with write_atomically(tmp_path / "result") as scratch:
            scratch.write_text("half")
            raise Interrupted

    (tmp_path / "result").write_text("earlier")
    with pytest.raises(Interrupted):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
