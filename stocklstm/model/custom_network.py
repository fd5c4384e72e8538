"""A network of the user's own, named by its class path, and the trial that shows it cannot see the future."""

import inspect
import pkgutil
import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.model.networks import Network

_SHAPES = "It must map [days, batch, features] to [days, batch, width]."
_SEQUENCES = 3
_USUAL_DAYS = 25  # for a model that is built without data


class CustomNetwork(Network):
    # Both are found by trying the module, once for all members of an ensemble.
    _width = 0
    _mixes_sequences_in_training = False

    def count_weights(self) -> int:
        return 0  # they cannot be counted on the meta device, since the user's constructor may need real tensors

    def build(self) -> nn.Module:
        kind = self._import()
        offered = {
            "hidden_size": self.options.hidden_size,
            "num_layers": self.options.num_layers,
            "dropout": self.options.dropout,
            "look_back": self.look_back,
        }
        arguments = _arguments_for(kind, offered)
        try:
            return kind(self.features, **arguments)
        except Exception as error:
            fix = f"It gets the number of features first, and those of {', '.join(offered)} that it names."
            raise self._error(f"it cannot be built ({type(error).__name__}: {error}). {fix}") from error

    def output_width(self, module: nn.Module) -> int:
        """Find the width by running the module, and refuse one that could see the future."""
        try:
            self._width = self._width or self._try_on_random_input()
        except _UnfitModule as error:
            raise self._error(str(error)) from error
        self._make_lazy_weights(module)
        return self._width

    def _try_on_random_input(self) -> int:
        """Check that no output depends on a later day or on another sequence, and return the outputs' width.

        It builds a module of its own, since some cannot be copied. torch's random state is left as it was.
        """
        with torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            trial = self.build().eval()
            x = torch.randn(self.longest_sequence or _USUAL_DAYS, _SEQUENCES, self.features)
            width = _first_outputs(trial, x, self.look_back).shape[2]
            _disturb(trial)
            if _sees_later_days(trial.eval(), x) or _sees_later_days(trial.train(), x):
                raise _UnfitModule(
                    "it is not causal: a day's output changes with later days, so it would see the future. Mask "
                    "attention, pad convolutions on the left, and use no batch norm over days and no backward "
                    "direction."
                )
            if _mixes_sequences(trial.eval(), x):
                raise _UnfitModule(f"it is not causal: it mixes a batch's sequences, which differ in date. {_SHAPES}")
            self._mixes_sequences_in_training = _mixes_sequences(trial.train(), x)
        return width

    def _make_lazy_weights(self, module: nn.Module) -> None:
        """Run the module once if it has lazy layers, since the optimizer needs their weights before the first step."""
        if not any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            return
        with torch.no_grad():
            module.eval()(torch.zeros(self.longest_sequence or 1, 2, self.features))
        module.train()
        unused = [name for name, weights in module.named_parameters() if nn.parameter.is_lazy(weights)]
        if unused:
            raise self._error(f"its lazy weight {unused[0]} is never used, and so has no size. Remove that layer.")

    def check_for_training(self, is_new: bool) -> None:
        if not self._mixes_sequences_in_training:
            return
        error = self._error(
            "in training it mixes a batch's sequences, as batch norm does. They differ in date, so it would learn "
            "from later dates. Use layer norm."
        )
        if is_new:
            raise error
        console.warn(str(error))

    def run(self, module: Any, x: torch.Tensor, scored: int) -> torch.Tensor:
        return _outputs_of(module, x)[-scored:]

    def _import(self) -> type[nn.Module]:
        if str(Path.cwd()) not in sys.path:  # as `python script.py` would find it
            sys.path.append(str(Path.cwd()))
        try:
            kind = pkgutil.resolve_name(self.options.network)
        except Exception as error:
            fix = "Its file must be in this folder, or on PYTHONPATH."
            raise self._error(f"it cannot be imported ({type(error).__name__}: {error}). {fix}") from error
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise self._error("it is no subclass of torch.nn.Module. Name one.")
        return kind

    def _error(self, message: str) -> UserError:
        return UserError(f"--model.network={self.options.network}: {message}")


def _arguments_for(kind: type[nn.Module], offered: dict[str, Any]) -> dict[str, Any]:
    """Pick those of `offered` that the constructor names after its first parameter, the number of features."""
    parameters = list(inspect.signature(kind).parameters.values())[1:]
    arguments = {each.name: offered[each.name] for each in parameters if each.name in offered}
    # A second parameter that needs a value, such as `width`, is taken to be the hidden size by another name.
    if parameters and _needs_value(parameters[0]):
        arguments.setdefault(parameters[0].name, offered["hidden_size"])
    return arguments


def _needs_value(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD


# Trying the module on random input


class _UnfitModule(Exception):
    """The module cannot serve as a network. The message gives the cause and the fix."""


def _outputs_of(module: nn.Module, x: torch.Tensor) -> torch.Tensor:
    found = module(x)
    return found[0] if isinstance(found, tuple) else found  # recurrent layers give their state too


def _first_outputs(module: nn.Module, x: torch.Tensor, look_back: int | None) -> torch.Tensor:
    """Run the module. If it takes a window but no longer sequence, the error says why it is given one."""
    try:
        return _checked_outputs(module, x)
    except _UnfitModule as error:
        if not look_back or len(x) <= look_back or not _runs_on(module, x[:look_back]):
            raise
        raise _UnfitModule(
            f"it takes {look_back} days, the look_back, but shared windows give it up to {len(x)}: {error} "
            "Let it take any number of days, or train on exact windows with --data.labels_per_sequence=1."
        ) from error


def _runs_on(module: nn.Module, x: torch.Tensor) -> bool:
    try:
        _checked_outputs(module, x)
    except _UnfitModule:
        return False
    return True


def _disturb(module: nn.Module) -> None:
    """Add noise to every weight, since one that starts at zero would hide a leak."""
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
    """Tell whether the outputs at the index `watched` move when the inputs at the index `changed` are replaced."""
    other = x.clone()
    other[changed] = 1 + 3 * torch.randn_like(other[changed])
    before = _checked_outputs(module, x)[watched]
    after = _checked_outputs(module, other)[watched]
    return not torch.allclose(before, after, rtol=1e-5, atol=1e-6)


def _checked_outputs(module: nn.Module, x: torch.Tensor) -> torch.Tensor:
    with torch.random.fork_rng([]):  # the same dropout each time
        try:
            outputs = _outputs_of(module, x.clone())
        except Exception as error:
            cause = f"it fails on an input of {list(x.shape)} ({type(error).__name__}: {error})"
            raise _UnfitModule(f"{cause}. {_SHAPES}") from error
    if not isinstance(outputs, torch.Tensor) or outputs.dim() != 3 or outputs.shape[:2] != x.shape[:2]:
        shape = list(getattr(outputs, "shape", []))
        raise _UnfitModule(f"it gives {shape} for an input of {list(x.shape)}. {_SHAPES}")
    if not outputs.is_floating_point():
        raise _UnfitModule(f"it gives {outputs.dtype}, through which no gradient passes. Give floats.")
    return outputs
