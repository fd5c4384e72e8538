"""Find an LSTM or a GRU and its head in a `state_dict`, by shapes and order, since their names are the user's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from stocklstm.errors import UserError
from stocklstm.exchange.state_dicts import Weights, read_state_dict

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
    weights = read_state_dict(path)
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
    """Each layer's tensors. A layer is known by the name of its recurrent matrix, which messages show."""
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
    """Each of a layer's two matrices has a row for every unit of every gate, so the rows tell its kind."""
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
    """In the order of the state_dict. Any tensor that belongs to none of them is refused."""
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
    """A state_dict has the order in which layers were declared. Only their shapes and names tell how they run."""
    remaining = _by_number_if_chained(layers, width)
    chain = []
    while remaining:
        layer = _next_layer(remaining, width)
        remaining.remove(layer)
        chain.append(layer)
        width = layer.outputs
    return chain


def _by_number_if_chained(layers: Sequence[LinearLayer], width: int) -> list[LinearLayer]:
    """Layers named like fc1 and fc2 run in the order of their numbers, if their shapes allow it."""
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
    """True if the first takes `width` inputs, and each other takes the outputs of the one before."""
    for layer in layers:
        if layer.inputs != width:
            return False
        width = layer.outputs
    return True
