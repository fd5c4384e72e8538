"""Find an LSTM and its head in a `state_dict`, by shapes and order, since their names are the user's."""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stocklstm.errors import UserError
from stocklstm.storage import read_bytes

Weights = dict[str, torch.Tensor]
_RECURRENT = re.compile(r"(.*?)(weight|bias)_(ih|hh|hr)(?:_l(\d+))?(_reverse)?")
# A loss that was saved beside the weights is often one of NumPy's numbers.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_NUMBERS: list[Any] = [_SCALAR, (_SCALAR, "numpy.core.multiarray.scalar"), np.dtype]
_NUMPY_NUMBERS += [type(np.dtype(kind)) for kind in ("f4", "f8", "i8")]
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net")


@dataclass(frozen=True)
class PlainWeights:
    layers: list[Weights]  # weight_ih, weight_hh, bias_ih and bias_hh of each
    head: dict[str, tuple[torch.Tensor, torch.Tensor]]  # each linear layer's weight and bias, by name, first to last

    @property
    def inputs(self) -> int:
        return self.layers[0]["weight_ih"].shape[1]

    @property
    def hidden_size(self) -> int:
        return self.layers[0]["weight_hh"].shape[1]

    @property
    def head_sizes(self) -> list[int]:
        """The last is the number of outputs."""
        return [len(bias) for _, bias in self.head.values()]


def read_plain_weights(path: Path) -> PlainWeights:
    weights = _state_dict(path)
    try:
        for name in (name for name, values in weights.items() if not values.isfinite().all()):
            raise UserError(f"{name!r} is not finite. Give the weights of an earlier epoch.")
        layers = _lstm_layers({name: values for name, values in weights.items() if _RECURRENT.fullmatch(name)})
        rest = {name: values for name, values in weights.items() if not _RECURRENT.fullmatch(name)}
        return PlainWeights(layers, _head(rest, layers[0]["weight_hh"].shape[1]))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _state_dict(path: Path) -> Weights:
    read_bytes(path, 0)  # so that a missing file is called that
    fix = "Save it with torch.save(model.state_dict(), path)."
    try:
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            content: Any = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path}: refused: it holds more than tensors, such as a whole model, or is no PyTorch file. {fix}"
        ) from error
    except Exception as error:  # the unpickler fails in many ways on bytes that are not its own
        raise UserError(f"{path}: damaged, or not a PyTorch file of weights. {fix}") from error
    while isinstance(content, dict) and (
        key := next((key for key in _WRAPPERS if isinstance(content.get(key), dict)), None)
    ):
        content = content[key]
    if not isinstance(content, dict) or not content or not all(map(torch.is_tensor, content.values())):
        raise UserError(f"{path}: it holds no state_dict. {fix}")
    # A loss with class weights is often an attribute of the model, and plays no part in its forecasts.
    return {
        str(name): values.float()
        for name, values in content.items()
        if not re.search(r"(?i)(loss|criterion)\w*\.(pos_)?weight$", str(name))
    }


def _lstm_layers(weights: Weights) -> list[Weights]:
    found: dict[tuple[str, str], Weights] = {}
    for name, values in weights.items():
        module, kind, part, layer, reverse = _RECURRENT.fullmatch(name).groups()  # type: ignore[union-attr]
        if reverse or part == "hr":
            what = "a bidirectional LSTM, which reads a window backwards too" if reverse else "an LSTM with proj_size"
            raise UserError(f"{name!r} belongs to {what}. Only a plain LSTM can be imported.")
        found.setdefault((module, layer or "0"), {})[f"{kind}_{part}"] = values
    if not found:
        raise UserError("it holds no nn.LSTM: no name ends in weight_ih_l0. Give the weights of an LSTM and its head.")
    layers: list[Weights] = []
    for (module, number), layer in found.items():
        name = f"{module}weight_hh_l{number}"
        if any(layer.get(key, torch.empty(0)).dim() != 2 for key in ("weight_ih", "weight_hh")):
            raise UserError(f"the layer of {name!r} lacks a matrix. Save the whole state_dict.")
        gates, size = layer["weight_hh"].shape
        if gates != 4 * size or len(layer["weight_ih"]) != gates:
            raise UserError(
                f"{name!r} belongs to {'a GRU' if gates == 3 * size else 'a plain RNN'}. Only an LSTM can be imported."
            )
        if layers and not size == layer["weight_ih"].shape[1] == layers[0]["weight_hh"].shape[1]:
            raise UserError(
                f"{name!r} has another size than the layer before it. Only layers of one size can be imported."
            )
        layers.append({"bias_ih": torch.zeros(gates), "bias_hh": torch.zeros(gates)} | layer)
    return layers


def _head(weights: Weights, width: int) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Each layer is the first that takes the width of the one before. A square one goes first, or it would be left."""
    linear = {
        name.removesuffix("weight"): values
        for name, values in weights.items()
        if name.endswith("weight") and values.dim() == 2
    }
    for name in (name for name in weights if re.sub("(weight|bias)$", "", name) not in linear):
        cause = f"{name!r}, of shape {list(weights[name].shape)}, belongs to neither the LSTM nor a linear layer"
        raise UserError(f"{cause}. Norm layers, convolutions and attention cannot be imported.")
    if len({re.sub(r"\d+", "", name) for name in linear}) == 1:  # as fc1 and fc2, which may be declared in any order
        numbered = dict(sorted(linear.items(), key=lambda item: [*map(int, re.findall(r"\d+", item[0]))]))
        linear = numbered if _is_chain([*numbered.values()], width) else linear
    head = {}
    while fitting := [name for name, values in linear.items() if values.shape[1] == width]:
        name = (
            fitting[0]
            if _is_chain([*linear.values()], width)
            else min(fitting, key=lambda each: len(linear[each]) != width)
        )
        width = len(weight := linear.pop(name))
        head[name.rstrip(".")] = weight, weights.get(f"{name}bias", torch.zeros(width))
    for name, values in linear.items():
        cause = f"{name + 'weight'!r} takes {values.shape[1]} inputs, and the layers before it give {width}"
        raise UserError(f"{cause}. Only a chain of linear layers on the last day's state can be imported.")
    if not head:
        raise UserError("it has no linear layer after the LSTM. Give the weights of the whole model.")
    return head


def _is_chain(matrices: list[torch.Tensor], width: int) -> bool:
    return [each.shape[1] for each in matrices] == [width, *(len(each) for each in matrices[:-1])]
