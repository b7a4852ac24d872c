"""Saves and resumes training. Nothing here knows whether the model's tables are packed."""

import pickle
from pathlib import Path

import torch
from torch import nn
from torch.optim import Optimizer


def save(path: Path, model: nn.Module, optimizers: list[Optimizer], epochs: int) -> None:
    states = [optimizer.state_dict() for optimizer in optimizers]
    # An earlier checkpoint stays whole until the new one is.
    unfinished = path.with_name(path.name + ".unfinished")
    with unfinished.open("wb") as file:
        torch.save({"model": model.state_dict(), "optimizers": states, "epochs": epochs}, file)
    unfinished.replace(path)


def resume(path: Path, model: nn.Module, optimizers: list[Optimizer]) -> int:
    """Returns the number of epochs that the checkpoint was trained for."""
    with path.open("rb") as file:
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except (EOFError, LookupError, OSError, RuntimeError, pickle.UnpicklingError):
            saved = None
    if not isinstance(saved, dict) or saved.keys() != {"model", "optimizers", "epochs"}:
        raise ValueError("this is not a checkpoint that --save wrote")
    try:
        model.load_state_dict(saved["model"])
    except RuntimeError as error:
        raise ValueError(f"resume with the ratings that it was trained on. {error}") from None
    try:
        for optimizer, state in zip(optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
    except ValueError as error:
        advice = "a checkpoint saved with --pack needs --pack"
        raise ValueError(f"the optimizers' state does not fit ({error}); {advice}") from None
    return int(saved["epochs"])
