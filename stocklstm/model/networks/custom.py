"""The user's own module, named by its class path."""

import copy
import inspect
import pkgutil
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stocklstm.errors import UserError
from stocklstm.model.networks.base import Network

named_by_checkpoint = ContextVar("named_by_checkpoint", default=False)
_SHAPES = "It must map [days, batch, features] to [days, batch, width]."
_PROBE_SEQUENCES, _USUAL_DAYS = 3, 25


def must_be_named(class_path: str) -> str:
    return (
        f"it was trained with the class {class_path}, and a checkpoint never imports code. If you trust that class, "
        f"name it yourself: --model.network={class_path}"
    )


class Custom(Network):
    def count_weights(self, features: int) -> int:
        return 0  # its constructor may need real tensors

    def build(self, features: int) -> nn.Module:
        kind = self._import()
        offered = {key: self.options[key] for key in ("hidden_size", "num_layers", "dropout", "look_back")}
        wanted = list(inspect.signature(kind).parameters.values())[1:]
        arguments = {each.name: offered[each.name] for each in wanted if each.name in offered}
        if wanted and wanted[0].default is wanted[0].empty and wanted[0].name not in offered:  # a size by another name
            arguments |= {} if wanted[0].kind is wanted[0].VAR_KEYWORD else {wanted[0].name: offered["hidden_size"]}
        try:
            module = kind(features, **arguments)
        except Exception as error:
            fix = f"It gets the number of features first, and those of {', '.join(offered)} that it names."
            raise self._error(f"it cannot be built ({type(error).__name__}: {error}). {fix}") from error
        with torch.random.fork_rng([]), torch.no_grad():
            self._check(copy.deepcopy(module), features)
        return module

    def run(self, module: Any, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        return _outputs(module, x)[-scored:]

    def _import(self) -> type[nn.Module]:
        if named_by_checkpoint.get():
            raise UserError(f"This checkpoint: {must_be_named(self.options['network'])}, or network= in Python.")
        if str(Path.cwd()) not in sys.path:  # as `python script.py` would find it
            sys.path.append(str(Path.cwd()))
        try:
            kind = pkgutil.resolve_name(self.options["network"])
        except Exception as error:
            fix = "Its file must be in this folder, or on PYTHONPATH."
            raise self._error(f"it cannot be imported ({type(error).__name__}: {error}). {fix}") from error
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise self._error("it is no subclass of torch.nn.Module. Name one.")
        return kind

    def _check(self, module: nn.Module, features: int) -> None:
        """Find the width, and see that no output moves with a later day or with another sequence."""
        torch.default_generator.manual_seed(0)
        for weights in module.parameters():  # one that starts at zero would hide a leak
            if not nn.parameter.is_lazy(weights):
                weights.add_(0.05 * torch.randn_like(weights))
        days = self.options["longest_sequence"] or _USUAL_DAYS
        x = torch.randn(days, _PROBE_SEQUENCES, features)

        def outputs(inputs: torch.Tensor, training: bool) -> torch.Tensor:
            with torch.random.fork_rng([]):  # the same dropout each time
                try:
                    found = _outputs(module.train(training), inputs.clone())
                except Exception as error:
                    cause = f"it fails on an input of {list(inputs.shape)} ({type(error).__name__}: {error})"
                    raise self._error(f"{cause}. {_SHAPES}") from error
            if not isinstance(found, torch.Tensor) or found.dim() != 3 or found.shape[:2] != inputs.shape[:2]:
                shape = list(getattr(found, "shape", []))
                raise self._error(f"it gives {shape} for an input of {list(inputs.shape)}. {_SHAPES}")
            return found

        def moves(changed: Any, watched: Any, training: bool) -> bool:
            other = x.clone()
            other[changed] = 1 + 3 * torch.randn_like(other[changed])
            return not torch.allclose(outputs(x, training)[watched], outputs(other, training)[watched], 1e-5, 1e-6)

        self.width = outputs(x, False).shape[2]
        for training in (False, True):
            for day in {1, days // 2, days - 2, days - 1} & {*range(1, days)}:
                if moves(slice(day, None), slice(day), training):
                    raise self._error(
                        "it is not causal: a day's output changes with later days, so it would see the future. Mask "
                        "attention, pad convolutions on the left, and use no batch norm over days and no "
                        "backward direction."
                    )
        if moves((slice(None), 1), (slice(None), [0, 2]), False):
            raise self._error(f"it is not causal: it mixes a batch's sequences, which differ in date. {_SHAPES}")

    def _error(self, message: str) -> UserError:
        return UserError(f"--model.network={self.options['network']}: {message}")


def _outputs(module: nn.Module, x: torch.Tensor) -> torch.Tensor:
    found = module(x)
    return found[0] if isinstance(found, tuple) else found  # recurrent layers give their state too
