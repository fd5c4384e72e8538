"""Try a user's module on random input, to see that no output depends on a later day or on another sequence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from stocklstm.model.networks.base import DataSizes

_SHAPES = "It must map [days, batch, features] to [days, batch, width]."
_SEQUENCES = 3
_USUAL_DAYS = 25  # for a model that is built without data


class UnfitModule(Exception):
    """The module cannot serve as a network. The message gives the cause and the fix."""


def outputs_of(module: nn.Module, x: torch.Tensor) -> torch.Tensor:
    found = module(x)
    return found[0] if isinstance(found, tuple) else found  # recurrent layers give their state too


@dataclass(frozen=True)
class Behaviour:
    width: int  # of the outputs
    mixes_sequences_in_training: bool


def examine(new_module: Callable[[], nn.Module], sizes: DataSizes) -> Behaviour:
    """It tries a module of its own, since some cannot be copied. torch's random state is left as it was."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        trial = new_module().eval()
        x = torch.randn(sizes.longest_sequence or _USUAL_DAYS, _SEQUENCES, sizes.features)
        width = _first_outputs(trial, x, sizes.look_back).shape[2]
        _disturb(trial)
        if _sees_later_days(trial.eval(), x) or _sees_later_days(trial.train(), x):
            raise UnfitModule(
                "it is not causal: a day's output changes with later days, so it would see the future. Mask "
                "attention, pad convolutions on the left, and use no batch norm over days and no backward direction."
            )
        if _mixes_sequences(trial.eval(), x):
            raise UnfitModule(f"it is not causal: it mixes a batch's sequences, which differ in date. {_SHAPES}")
        return Behaviour(width, _mixes_sequences(trial.train(), x))


def _first_outputs(module: nn.Module, x: torch.Tensor, look_back: int | None) -> torch.Tensor:
    """If the module takes a window but no longer sequence, the error says why it is given one."""
    try:
        return _checked_outputs(module, x)
    except UnfitModule as error:
        if not look_back or len(x) <= look_back or not _runs_on(module, x[:look_back]):
            raise
        raise UnfitModule(
            f"it takes {look_back} days, the look_back, but shared windows give it up to {len(x)}: {error} "
            "Let it take any number of days, or train on exact windows with --data.labels_per_sequence=1."
        ) from error


def _runs_on(module: nn.Module, x: torch.Tensor) -> bool:
    try:
        _checked_outputs(module, x)
    except UnfitModule:
        return False
    return True


def _disturb(module: nn.Module) -> None:
    """A weight that starts at zero would hide a leak, so every weight gets some noise."""
    for weights in module.parameters():
        if not nn.parameter.is_lazy(weights) and weights.is_floating_point():
            weights.add_(0.05 * torch.randn_like(weights))


def _sees_later_days(module: nn.Module, x: torch.Tensor) -> bool:
    days = len(x)
    cuts = sorted(day for day in {1, days // 2, days - 2, days - 1} if 0 < day < days)
    return any(_depends(module, x, watched=slice(None, cut), changed=slice(cut, None)) for cut in cuts)


def _mixes_sequences(module: nn.Module, x: torch.Tensor) -> bool:
    all_days = slice(None)
    return _depends(module, x, watched=(all_days, [0, 2]), changed=(all_days, 1))


def _depends(module: nn.Module, x: torch.Tensor, watched: Any, changed: Any) -> bool:
    """Whether the outputs at the index `watched` move when the inputs at the index `changed` are replaced."""
    other = x.clone()
    other[changed] = 1 + 3 * torch.randn_like(other[changed])
    before = _checked_outputs(module, x)[watched]
    after = _checked_outputs(module, other)[watched]
    return not torch.allclose(before, after, rtol=1e-5, atol=1e-6)


def _checked_outputs(module: nn.Module, x: torch.Tensor) -> torch.Tensor:
    with torch.random.fork_rng([]):  # the same dropout each time
        try:
            outputs = outputs_of(module, x.clone())
        except Exception as error:
            cause = f"it fails on an input of {list(x.shape)} ({type(error).__name__}: {error})"
            raise UnfitModule(f"{cause}. {_SHAPES}") from error
    if not isinstance(outputs, torch.Tensor) or outputs.dim() != 3 or outputs.shape[:2] != x.shape[:2]:
        shape = list(getattr(outputs, "shape", []))
        raise UnfitModule(f"it gives {shape} for an input of {list(x.shape)}. {_SHAPES}")
    if not outputs.is_floating_point():
        raise UnfitModule(f"it gives {outputs.dtype}, through which no gradient passes. Give floats.")
    return outputs
