"""Fetch and load the weights that ULTRA's authors published under the MIT licence."""

import pickle
from pathlib import Path

import torch
from torch import nn

from openworld.errors import OpenWorldError
lazy from openworld.datasets.catalogue import fetch_file

BASE_URL = "https://github.com/DeepGraphLearning/ULTRA/raw/427966ad8ed60420eef034063d44f3153addff90/ckpts"
SHA256 = {
    "ultra_3g.pth": "fdedc01b0045fc089d2ad5da08569466b7b221691fe978a18e91082bbb133c18",
    "ultraquery.pth": "9b6dc20801c35e7c9ebe65764acb4ed9cb5bffc6b0a0a727bd48935589e9388d",
}


def fetch_checkpoint(name: str) -> Path:
    """Return the path of checkpoint `name` in the OPENWORLD_DATA directory, or else download it once."""
    return fetch_file(name, f"{BASE_URL}/{name}", sha256=SHA256[name])


def load_checkpoint(network: nn.Module, path: Path) -> None:
    """Load the checkpoint at `path` into `network`. Only tensors are read; a file that would run code is rejected."""
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)["model"]
        network.load_state_dict({name.removeprefix("model.model."): values for name, values in tensors.items()})
    except OSError as error:
        raise OpenWorldError(f"{path} cannot be read: {error.strerror}.") from None
    except pickle.UnpicklingError, EOFError, RuntimeError, LookupError, TypeError, AttributeError, ValueError:
        raise OpenWorldError(
            f"{path} is not an ULTRA checkpoint: expected the tensors of ultra_3g.pth under `model`, and no code."
        ) from None
