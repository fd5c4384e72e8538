"""The user's own module, named by its class path."""

import inspect
import pkgutil
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stocklstm import console
from stocklstm.errors import UserError, must_be_named
from stocklstm.model.networks.base import DataSizes, Network
from stocklstm.model.networks.causality import Behaviour, UnfitModule, examine, outputs_of

# True while a model is built whose class path came from a checkpoint, and not from the user.
named_by_checkpoint = ContextVar("named_by_checkpoint", default=False)


class Custom(Network):
    _behaviour: Behaviour | None = None  # the same for each member of an ensemble

    def count_weights(self, sizes: DataSizes) -> int:
        return 0  # they cannot be counted on the meta device, since the user's constructor may need real tensors

    def build(self, sizes: DataSizes) -> nn.Module:
        kind = self._import()
        offered = {
            "hidden_size": self.options.hidden_size,
            "num_layers": self.options.num_layers,
            "dropout": self.options.dropout,
            "look_back": sizes.look_back,
        }
        arguments = _arguments_for(kind, offered)
        try:
            return kind(sizes.features, **arguments)
        except Exception as error:
            fix = f"It gets the number of features first, and those of {', '.join(offered)} that it names."
            raise self._error(f"it cannot be built ({type(error).__name__}: {error}). {fix}") from error

    def output_width(self, module: nn.Module, sizes: DataSizes) -> int:
        """Found by running it. That also refuses a module which could see the future."""
        try:
            self._behaviour = self._behaviour or examine(lambda: self.build(sizes), sizes)
        except UnfitModule as error:
            raise self._error(str(error)) from error
        self._make_lazy_weights(module, sizes)
        return self._behaviour.width

    def _make_lazy_weights(self, module: nn.Module, sizes: DataSizes) -> None:
        """A lazy layer gets its weights at its first call, and the optimizer needs them before that."""
        if not any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            return
        with torch.no_grad():
            module.eval()(torch.zeros(sizes.longest_sequence or 1, 2, sizes.features))
        module.train()
        unused = [name for name, weights in module.named_parameters() if nn.parameter.is_lazy(weights)]
        if unused:
            raise self._error(f"its lazy weight {unused[0]} is never used, and so has no size. Remove that layer.")

    def check_for_training(self, is_new: bool) -> None:
        if not self._behaviour or not self._behaviour.mixes_sequences_in_training:
            return
        error = self._error(
            "in training it mixes a batch's sequences, as batch norm does. They differ in date, so it would learn "
            "from later dates. Use layer norm."
        )
        if is_new:
            raise error
        console.warn(str(error))

    def run(self, module: Any, x: torch.Tensor, scored: int, micro_batch_size: int | None) -> torch.Tensor:
        return outputs_of(module, x)[-scored:]

    def _import(self) -> type[nn.Module]:
        class_path = self.options.network
        if named_by_checkpoint.get():
            raise UserError(f"This checkpoint: {must_be_named(class_path)}, or network= in Python.")
        if str(Path.cwd()) not in sys.path:  # as `python script.py` would find it
            sys.path.append(str(Path.cwd()))
        try:
            kind = pkgutil.resolve_name(class_path)
        except Exception as error:
            fix = "Its file must be in this folder, or on PYTHONPATH."
            raise self._error(f"it cannot be imported ({type(error).__name__}: {error}). {fix}") from error
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise self._error("it is no subclass of torch.nn.Module. Name one.")
        return kind

    def _error(self, message: str) -> UserError:
        return UserError(f"--model.network={self.options.network}: {message}")


def _arguments_for(kind: type[nn.Module], offered: dict[str, Any]) -> dict[str, Any]:
    """Those of `offered` that the constructor names after its first parameter, which gets the number of features."""
    parameters = list(inspect.signature(kind).parameters.values())[1:]
    arguments = {each.name: offered[each.name] for each in parameters if each.name in offered}
    # A second parameter that needs a value, such as `width`, is taken to be the hidden size by another name.
    if parameters and _needs_value(parameters[0]):
        arguments.setdefault(parameters[0].name, offered["hidden_size"])
    return arguments


def _needs_value(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
