"""`stocklstm import`: make a run folder from the weights of a plain LSTM or GRU."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import torch
from torch.nn import functional

from stocklstm import __version__
from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.storage import stamp, write_json, write_text
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import data_facts, show_data
from stocklstm.exchange.plain_weights import LinearLayer, PlainWeights, Weights, read_plain_weights
from stocklstm.model.module import StockLSTM
from stocklstm.model.objectives import Objective, OutputWords
from stocklstm.runs.checkpoints import write_checkpoint
from stocklstm.runs.run import Run, new_run
from stocklstm.timing.phase_timer import PhaseTimer
from stocklstm.training import assembly


def import_weights(path: Path, settings: Settings) -> Run:
    """Make a run of the weights in `path`, which were trained on the file that the settings name."""
    weights = read_plain_weights(path)
    console.item("Model", f"{_description(weights)}. These layers can be imported.")
    if settings.data.path is None:
        raise UserError("`stocklstm import` needs the file that the weights were trained on. Add --data.path=FILE.")
    settings = _shaped_like(weights, settings)
    data = assembly.load_data(settings)
    _require_features(path, weights, len(data.samples.table.features))
    data.samples.require("train")
    facts = data_facts(data.samples)
    show_data(data.samples, facts)

    model = assembly.make_model(settings, data)
    words = model.objective.words(data.options.target, data.samples.table.classes)
    head_weights = _head_weights(path, weights, model.objective, words)
    model.load_state_dict(_recurrent_weights(weights, model) | head_weights)
    assumptions = _assumptions(weights, settings, data, words)

    run = new_run(settings.root / settings.name)
    checkpoint = _checkpoint(path, model, data)
    write_checkpoint(checkpoint, run.best_checkpoint)
    write_checkpoint(checkpoint, run.last_checkpoint)
    write_text(run.folder / "config.yaml", settings.as_yaml())
    write_text(run.folder / "metrics.csv", "epoch,step,train_loss,val_loss,wall_seconds\n")
    write_json(run.folder / "summary.json", _summary(path, facts, assumptions))

    for assumption in assumptions:
        console.item("Assumed", assumption)
    console.path_item("Saved", run.folder)
    return run


def _shaped_like(weights: PlainWeights, settings: Settings) -> Settings:
    """Set the options of the network and the head to the weights' shapes."""
    return settings.with_values(
        {
            "model.network": weights.network,
            "model.hidden_size": weights.hidden_size,
            "model.num_layers": len(weights.layers),
            "model.head_sizes": [layer.outputs for layer in weights.head[:-1]],
            "data.labels_per_sequence": 1,  # a plain script trains on exact windows
        }
    )


# Their weights under our names


def _require_features(path: Path, weights: PlainWeights, features: int) -> None:
    if weights.inputs != features:
        cause = f"its {weights.network.upper()} takes {weights.inputs} features, and the data has {features}"
        raise UserError(f"{path}: {cause}. List the ones that it was trained on, in their order, with --data.features.")


def _recurrent_weights(weights: PlainWeights, model: StockLSTM) -> Weights:
    ours = {}
    for number, layer in enumerate(weights.layers):
        for name, values in layer.items():
            ours[f"{weights.network}.{name}_l{number}"] = values
    # Our network may have further inputs, which only pad the features.
    input_matrix = f"{weights.network}.weight_ih_l0"
    padding = model.get_parameter(input_matrix).shape[1] - weights.inputs
    ours[input_matrix] = functional.pad(ours[input_matrix], (0, padding))
    return ours


def _head_weights(path: Path, weights: PlainWeights, objective: Objective, words: OutputWords) -> Weights:
    *hidden, last = weights.head
    if last.outputs == 1 and objective.width == objective.num_classes == 2:
        last = _sigmoid_as_softmax(last)
    if last.outputs != objective.width:
        cause = f"its head has {last.outputs} outputs, and {words.needed_width}"
        raise UserError(f"{path}: {cause}. Check --data.label and --data.target.")
    # Our head works in units of the objective's scale, and a plain one gives the prediction itself.
    last = replace(last, weight=last.weight / objective.scale, bias=last.bias / objective.scale)
    ours = {}
    for number, layer in enumerate([*hidden, last]):
        place = 2 * number  # an activation stands between any two layers
        ours[f"head.{place}.weight"] = layer.weight
        ours[f"head.{place}.bias"] = layer.bias
    return ours


def _sigmoid_as_softmax(layer: LinearLayer) -> LinearLayer:
    """Turn one output z, whose sigmoid tells two classes apart, into 0 and z, whose softmax gives the same."""
    weight = torch.cat([torch.zeros_like(layer.weight), layer.weight])
    bias = torch.cat([torch.zeros_like(layer.bias), layer.bias])
    return replace(layer, weight=weight, bias=bias)


# The run's files


def _checkpoint(path: Path, model: StockLSTM, data: StockDataModule) -> dict[str, Any]:
    """Return the checkpoint that a Trainer would save before its first step."""
    return {
        "epoch": 0,
        "global_step": 0,
        "pytorch-lightning_version": lightning.__version__,
        "state_dict": model.state_dict(),
        "hyper_parameters": dict(model.hparams),
        "imported_from": path.name,
        "StockDataModule": data.state_dict(),
        "datamodule_hyper_parameters": dict(data.hparams),
        **stamp("checkpoint"),
    }


def _summary(path: Path, facts: dict[str, Any], assumptions: list[str]) -> dict[str, Any]:
    return {
        **stamp("run"),
        "status": "finished",
        "epochs": 0,
        "best": {"epoch": None, "val_loss": None},
        "stocklstm": __version__,
        "imported_from": str(path),
        "data": facts,
        "assumed": assumptions,
        **PhaseTimer().summary(),  # it has timed nothing, but gives the keys that every summary has
    }


# What the user is told


def _description(weights: PlainWeights) -> str:
    head = ", ".join(f"{layer.name} to {layer.outputs}" for layer in weights.head)
    kind = "an LSTM" if weights.network == "lstm" else "a GRU"
    return f"{kind} of {len(weights.layers)} x {weights.hidden_size} on {weights.inputs} features, then {head}"


def _assumptions(weights: PlainWeights, settings: Settings, data: StockDataModule, words: OutputWords) -> list[str]:
    """List what had to be assumed, since a state_dict does not say it."""
    options = data.options
    if options.scaling == "none":
        scaling = "unscaled"
    else:
        scaling = f"with {options.scaling} scaling, fitted on this file just now"
    window = data.samples.table.period.count(options.look_back)
    assumptions = [
        f"The features came in the order above, {scaling} (--data.scaling), and blanks as 0.",
        f"A window is {window} (--data.look_back), read from a zero state. The head reads the top layer on its last "
        f"day, and gives {words.head}.",
    ]
    if len(weights.head) > 1:
        order = ", ".join(layer.name for layer in weights.head)
        assumptions.append(
            f"The head runs {order} in that order (else reorder the state_dict), and "
            f"{settings.model.head_activation} follows each but the last (--model.head_activation)."
        )
    if options.split == "date":
        seen = f"nothing from {data.samples.dates['test_start']} on"
    else:
        seen = "all of this file, and nothing later"
    assumptions.append(f"The weights have seen {seen}. If they saw more, a report flatters them.")
    return assumptions
