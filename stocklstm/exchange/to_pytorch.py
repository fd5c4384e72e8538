"""Write weights for torch's own LSTM or GRU, and print the lines that use them without stocklstm."""

from __future__ import annotations

import hashlib
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.storage import parse_json, read_bytes, write_bytes, write_json

if TYPE_CHECKING:
    from stocklstm.exchange.exporting import Exportable


def write_pytorch(exportable: Exportable, output: Path) -> None:
    kind = exportable.model.network.attribute  # the prefix of the network's weights
    if kind not in ("lstm", "gru"):
        raise UserError(f"{output}: only an LSTM or a GRU has a plain form. Give a name that ends in .onnx.")
    content = io.BytesIO()
    torch.save(_plain_weights(exportable, kind), content)
    write_bytes(output, content.getvalue())
    checksum = {"sha256": hashlib.sha256(content.getvalue()).hexdigest()}
    write_json(metadata_file(output), exportable.metadata() | exportable.scaling() | checksum)
    console.say(_usage_code(exportable, kind, output))


def metadata_file(weights_file: Path) -> Path:
    return weights_file.with_name(f"{weights_file.name}.json")


def weights_metadata(weights_file: Path) -> dict[str, Any]:
    """Return the metadata beside a file of weights, or nothing if there is none to read."""
    try:
        metadata = parse_json(metadata_file(weights_file))
    except UserError:
        return {}
    return metadata if isinstance(metadata, dict) else {}


def is_unchanged(path: Path, metadata: dict[str, Any]) -> bool:
    """Tell whether the weights are those of the metadata. The user may have saved others over an export."""
    return bool(metadata.get("sha256") == hashlib.sha256(read_bytes(path)).hexdigest())


def _plain_weights(exportable: Exportable, kind: str) -> dict[str, torch.Tensor]:
    model = exportable.model
    weights = {name: values.clone() for name, values in model.state_dict().items()}

    for prefix, columns in zip(_prefixes(exportable), model.member_columns, strict=True):
        # Drop the inputs that only pad the features, and give zeros to the features that a member does not read.
        input_matrix = f"{prefix}{kind}.weight_ih_l0"
        own = weights[input_matrix]
        weights[input_matrix] = own.new_zeros(len(own), len(exportable.features))
        weights[input_matrix][:, columns] = own[:, : len(columns)]

        # Our head works in units of the objective's scale, and a plain one gives the prediction itself.
        last_layer = f"{prefix}head.{len(model.head) - 1}"
        weights[f"{last_layer}.weight"] *= model.objective.scale
        weights[f"{last_layer}.bias"] *= model.objective.scale
    if len(model.members) == 1:
        return weights
    return {_name_in_list(name): values for name, values in weights.items()}


def _prefixes(exportable: Exportable) -> list[str]:
    """Return the prefix of each member's weights in the model."""
    return ["", *(f"others.{number}." for number in range(len(exportable.model.members) - 1))]


def _name_in_list(name: str) -> str:
    """Return a weight's name in a plain list of all members."""
    if not name.startswith("others."):
        return f"0.{name}"
    _, number, rest = name.split(".", 2)
    return f"{int(number) + 1}.{rest}"


def _usage_code(exportable: Exportable, kind: str, output: Path) -> str:
    model = exportable.model
    network = getattr(model, kind)
    sizes = f"{len(exportable.features)}, {network.hidden_size}, {network.num_layers}"
    new_network = f"nn.{kind.upper()}({sizes}, batch_first=True)"
    new_head = f"nn.Sequential({', '.join(_layer_code(layer) for layer in model.head)})"
    load = f"load_state_dict(torch.load({str(output)!r}, weights_only=True))"
    ending = exportable.output_words.plain_code
    if len(model.members) == 1:
        build = f'{kind} = {new_network}\nhead = {new_head}\nnn.ModuleDict({{"{kind}": {kind}, "head": head}}).{load}'
        result = f"head({kind}(x)[0][:, -1]){ending}"
    else:
        member = f'nn.ModuleDict({{"{kind}": {new_network}, "head": {new_head}}})'
        build = f"members = nn.ModuleList({member} for _ in range({len(model.members)}))\nmembers.{load}"
        result = f"torch.stack([each.head(each.{kind}(x)[0][:, -1]){ending} for each in members]).mean(0)"
    return f"""import json, torch
from torch import nn

{build}
facts = json.load(open({str(metadata_file(output))!r}, encoding="utf-8"))  # also the features' names
center, scale, limit = (torch.tensor(facts[key]) for key in ("center", "scale", "limit"))

def predict(x):
    x = ((x - center) / scale).clamp(-limit, limit).where(x.isfinite(), 0)
    return {result}
"""


def _layer_code(layer: nn.Module) -> str:
    if isinstance(layer, nn.Linear):
        return f"nn.Linear({layer.in_features}, {layer.out_features})"
    return f"nn.{type(layer).__name__}()"  # an activation
