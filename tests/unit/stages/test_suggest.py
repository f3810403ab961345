"""The sampler of a search, on a known objective."""

import math

import pytest

from openworld.stages import suggest
from openworld.utils.serialization import read_json

SPACE = {
    "rate": {"low": 1e-5, "high": 1.0, "log": True},
    "width": {"low": 1, "high": 64, "log": False},
    "pair": [[0], [1]],
}


def compute_objective(settings):
    return -abs(math.log10(settings["rate"]) + 2) - abs(settings["width"] - 40) / 32 + settings["pair"][0]


def run_search(directory, monkeypatch, seed):
    """Return the settings of 40 trials. A trial's "directory" is its settings."""
    monkeypatch.setattr(suggest, "_read_validation", compute_objective)
    trials, previous = [], None
    for index in range(10):
        suggest.suggest_round(output := directory / f"{seed}-{index}", SPACE, 4, seed, previous, trials[-4:])
        trials += read_json(output / "suggestions.json")["settings"]
        previous = output
    return trials


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_trials_are_distinct_in_range_and_improve_on_random_ones(tmp_path, monkeypatch, seed):
    trials = run_search(tmp_path, monkeypatch, seed)
    assert len({str(trial) for trial in trials}) == 40
    assert all(1e-5 <= trial["rate"] <= 1 and trial["width"] in range(1, 65) for trial in trials)
    scores = list(map(compute_objective, trials))
    assert sum(scores[-8:]) > sum(scores[:8])


def test_trials_depend_only_on_seed(tmp_path, monkeypatch):
    first, repeated, other = (run_search(tmp_path, monkeypatch, seed) for seed in (0, 0, 1))
    assert first == repeated != other
