"""Read a `state_dict` that someone's own script has saved, and find an LSTM or a GRU and its head in it.

No code from the file is run. Layers are found by shapes and order, since their names are the user's.
"""

import pickle
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stocklstm.common.errors import UserError
from stocklstm.common.storage import read_bytes

Weights = dict[str, torch.Tensor]

# The keys under which scripts usually save a state_dict, beside the epoch and the optimizer.
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net")
# A loss with class weights is often an attribute of the model, and plays no part in its forecasts.
_LOSS_WEIGHT = re.compile(r"(loss|criterion)\w*\.(pos_)?weight$", re.IGNORECASE)
_HOW_TO_SAVE = "Save it with torch.save(model.state_dict(), path)."
# torch's names in a recurrent layer, such as rnn.weight_ih_l0. Those of an nn.LSTMCell have no number.
_RECURRENT_NAME = re.compile(
    r"(?P<module>.*?)(?P<tensor>(?:weight|bias)_(?P<part>ih|hh|hr))(?:_l(?P<layer>\d+))?(?P<reverse>_reverse)?"
)
_NETWORK_BY_GATES = {4: "lstm", 3: "gru"}


@dataclass(frozen=True, eq=False)
class LinearLayer:
    name: str  # the user's, such as fc1
    weight: torch.Tensor  # [outputs, inputs]
    bias: torch.Tensor

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]


@dataclass(frozen=True)
class PlainWeights:
    """The layers that were found."""

    layers: list[Weights]  # of the recurrent network: weight_ih, weight_hh, bias_ih and bias_hh of each
    head: list[LinearLayer]  # in the order in which they run

    @property
    def network(self) -> str:
        return _NETWORK_BY_GATES[_gates(self.layers[0])]

    @property
    def inputs(self) -> int:
        return self.layers[0]["weight_ih"].shape[1]

    @property
    def hidden_size(self) -> int:
        return _hidden_size(self.layers[0])


def read_plain_weights(path: Path) -> PlainWeights:
    weights = _read_state_dict(path)
    recurrent = {name: values for name, values in weights.items() if _RECURRENT_NAME.fullmatch(name)}
    others = {name: values for name, values in weights.items() if name not in recurrent}
    try:
        _require_finite(weights)
        layers = _recurrent_layers(recurrent)
        head = _in_running_order(_linear_layers(others), _hidden_size(layers[0]))
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return PlainWeights(layers, head)


def _require_finite(weights: Weights) -> None:
    for name, values in weights.items():
        if not values.isfinite().all():
            raise UserError(f"{name!r} is not finite. Give the weights of an earlier epoch.")


# The file


def _read_state_dict(path: Path) -> Weights:
    """Return the file's tensors by name, in float32, without the class weights of a loss."""
    content = _unwrapped(_load(path))
    if not isinstance(content, dict) or not content or not all(map(torch.is_tensor, content.values())):
        raise UserError(f"{path}: it holds no state_dict. {_HOW_TO_SAVE}")
    return {str(name): values.float() for name, values in content.items() if not _LOSS_WEIGHT.search(str(name))}


def _load(path: Path) -> Any:
    read_bytes(path, 0)  # report a missing or unreadable file as such, and not as a damaged one
    try:
        with torch.serialization.safe_globals(_numpy_number_parts()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        cause = "it holds more than tensors, such as a whole model, or is no PyTorch file"
        raise UserError(f"{path}: refused: {cause}. {_HOW_TO_SAVE}") from error
    except Exception as error:  # the unpickler fails in many ways on bytes that are not its own
        raise UserError(f"{path}: damaged, or not a PyTorch file of weights. {_HOW_TO_SAVE}") from error


def _numpy_number_parts() -> list[Any]:
    """Return the globals that `torch.load` must allow to load a NumPy scalar.

    A loss that was saved beside the weights is often one.
    """
    make_scalar = np.float64(0).__reduce__()[0]
    as_numpy_1_named_it = (make_scalar, "numpy.core.multiarray.scalar")
    dtype_classes = [type(np.dtype(name)) for name in ("float32", "float64", "int64")]
    return [make_scalar, as_numpy_1_named_it, np.dtype, *dtype_classes]


def _unwrapped(content: Any) -> Any:
    """Return the state_dict inside a dictionary that also holds, say, the epoch and the optimizer."""
    while isinstance(content, dict):
        inner = [content[key] for key in _WRAPPER_KEYS if isinstance(content.get(key), dict)]
        if not inner:
            break
        content = inner[0]
    return content


# The recurrent network


def _recurrent_layers(weights: Weights) -> list[Weights]:
    if not weights:
        cause = "it holds no nn.LSTM or nn.GRU: no name ends in weight_ih_l0"
        raise UserError(f"{cause}. Give the weights of such a network and its head.")
    layers: list[Weights] = []
    for name, layer in _by_layer(weights).items():
        _require_gated(name, layer)
        if layers:
            _require_like(name, layer, layers[0])
        rows = len(layer["weight_hh"])
        for key in layer.keys() & {"bias_ih", "bias_hh"}:
            _require_bias(name.replace("weight_hh", key), layer[key], rows)
        zero_biases = {"bias_ih": torch.zeros(rows), "bias_hh": torch.zeros(rows)}  # for bias=False
        layers.append(zero_biases | layer)
    return layers


def _by_layer(weights: Weights) -> dict[str, Weights]:
    """Group the tensors by layer. A layer is known by the name of its recurrent matrix, which messages show."""
    layers: dict[str, Weights] = {}
    for name, values in weights.items():
        parts = _RECURRENT_NAME.fullmatch(name)
        assert parts
        fix = "Only a plain LSTM or GRU can be imported."
        if parts["reverse"]:
            raise UserError(f"{name!r} belongs to a bidirectional network, which reads backwards too. {fix}")
        if parts["part"] == "hr":
            raise UserError(f"{name!r} belongs to an LSTM with proj_size. {fix}")
        layer_name = f"{parts['module']}weight_hh_l{parts['layer'] or 0}"
        layers.setdefault(layer_name, {})[parts["tensor"]] = values
    return layers


def _require_gated(name: str, layer: Weights) -> None:
    """Refuse a layer that is no LSTM or GRU. Its matrices have a row for every unit of every gate, which tells."""
    if not all(key in layer and layer[key].dim() == 2 for key in ("weight_ih", "weight_hh")):
        raise UserError(f"the layer of {name!r} lacks a matrix. Save the whole state_dict.")
    rows, units = layer["weight_hh"].shape
    has_gates = rows in [gates * units for gates in _NETWORK_BY_GATES]
    if not units or not has_gates or len(layer["weight_ih"]) != rows:
        raise UserError(f"{name!r} belongs to a plain RNN, or is damaged. Only an LSTM or a GRU can be imported.")


def _require_like(name: str, layer: Weights, first: Weights) -> None:
    if _gates(layer) != _gates(first):
        raise UserError(f"{name!r} is of another kind than the layer before it. Give an LSTM or a GRU, not both.")
    size = _hidden_size(first)
    inputs = layer["weight_ih"].shape[1]
    if inputs != size and layer["weight_ih"].shape == first["weight_ih"].shape:
        cause = f"{name!r} begins a second network, as in an ensemble, and only one can be imported"
        raise UserError(f"{cause}. Save the state_dict of one member.")
    if inputs != size or _hidden_size(layer) != size:
        raise UserError(f"{name!r} has another size than the layer before it. Only layers of one size can be imported.")


def _require_bias(name: str, bias: torch.Tensor, rows: int) -> None:
    if bias.shape != (rows,):
        cause = f"{name!r} has the shape {list(bias.shape)}, and its matrix has {rows} rows"
        raise UserError(f"{cause}. Save the state_dict of one model, as it is.")


def _gates(layer: Weights) -> int:
    return len(layer["weight_hh"]) // _hidden_size(layer)


def _hidden_size(layer: Weights) -> int:
    return layer["weight_hh"].shape[1]


# The head


def _linear_layers(weights: Weights) -> list[LinearLayer]:
    """Return the linear layers in the state_dict's order, and refuse any tensor that belongs to none."""
    matrices = {name: values for name, values in weights.items() if name.endswith("weight") and values.dim() == 2}
    prefixes = [name.removesuffix("weight") for name in matrices]
    for name, values in weights.items():
        if re.sub("(weight|bias)$", "", name) not in prefixes:
            cause = f"{name!r}, of shape {list(values.shape)}, is in neither a recurrent nor a linear layer"
            raise UserError(f"{cause}. Norm layers, convolutions and attention cannot be imported.")
    if not matrices:
        raise UserError("it has no linear layer after the recurrent ones. Give the weights of the whole model.")
    layers = []
    for prefix, weight in zip(prefixes, matrices.values(), strict=True):
        bias = weights.get(f"{prefix}bias", torch.zeros(len(weight)))
        _require_bias(f"{prefix}bias", bias, len(weight))
        layers.append(LinearLayer(prefix.rstrip("."), weight, bias))
    return layers


def _in_running_order(layers: Sequence[LinearLayer], width: int) -> list[LinearLayer]:
    """Order the layers as they run, by shapes and names. A state_dict has them as they were declared."""
    remaining = _by_number_if_chained(layers, width)
    chain = []
    while remaining:
        layer = _next_layer(remaining, width)
        remaining.remove(layer)
        chain.append(layer)
        width = layer.outputs
    return chain


def _by_number_if_chained(layers: Sequence[LinearLayer], width: int) -> list[LinearLayer]:
    """Order layers named like fc1 and fc2 by their numbers, if their shapes allow it."""
    names_without_numbers = {re.sub(r"\d+", "", layer.name) for layer in layers}
    by_number = sorted(layers, key=lambda layer: [int(number) for number in re.findall(r"\d+", layer.name)])
    if len(names_without_numbers) == 1 and _is_chain(by_number, width):
        return by_number
    return list(layers)


def _next_layer(remaining: Sequence[LinearLayer], width: int) -> LinearLayer:
    if _is_chain(remaining, width):
        return remaining[0]
    fitting = [layer for layer in remaining if layer.inputs == width]
    if not fitting:
        stray = remaining[0]
        cause = f"{stray.name + '.weight'!r} takes {stray.inputs} inputs, and the layers before it give {width}"
        raise UserError(f"{cause}. Only a chain of linear layers on the last day's state can be imported.")
    # A layer that keeps the width must run before one that changes it, after which it would no longer fit.
    keeping_width = [layer for layer in fitting if layer.outputs == width]
    return keeping_width[0] if keeping_width else fitting[0]


def _is_chain(layers: Sequence[LinearLayer], width: int) -> bool:
    """Tell whether the first layer takes `width` inputs, and each other takes the outputs of the one before."""
    for layer in layers:
        if layer.inputs != width:
            return False
        width = layer.outputs
    return True
