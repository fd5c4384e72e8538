"""`stocklstm import`: make a run folder from the weights of a plain LSTM."""

from pathlib import Path
from typing import Any

import lightning
import torch
from torch.nn import functional

from stocklstm import __version__, console
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import data_facts, show_data
from stocklstm.errors import UserError
from stocklstm.exchange.plain_weights import PlainWeights, Weights, read_plain_weights
from stocklstm.model.module import StockLSTM
from stocklstm.run_store.checkpoints import write_checkpoint
from stocklstm.run_store.run import Run, new_run
from stocklstm.storage import stamp, write_json, write_text
from stocklstm.timing.phase_timer import PhaseTimer
from stocklstm.training import assembly


def import_weights(path: Path, config: Settings) -> Run:
    weights = read_plain_weights(path)
    if config["data.path"] is None:
        raise UserError("`stocklstm import` needs the file that the weights were trained on. Add --data.path=FILE.")
    shape = {"network": "lstm", "hidden_size": weights.hidden_size, "num_layers": len(weights.layers)}
    config = config.with_values({"model": shape | {"head_sizes": weights.head_sizes[:-1]}})
    config = config.with_values({"data.labels_per_sequence": 1})  # it was trained on exact windows
    data = assembly.load_data(config)
    data.samples.require("train")
    show_data(data.samples, facts := data_facts(data.samples))
    model = assembly.make_model(config, data)
    model.load_state_dict(_as_ours(path, weights, model))

    run = new_run(config.root / config.name)
    checkpoint: dict[str, Any] = {"epoch": 0, "global_step": 0, "pytorch-lightning_version": lightning.__version__}
    checkpoint |= {
        "state_dict": model.state_dict(),
        "hyper_parameters": dict(model.hparams),
        "imported_from": path.name,
    }
    checkpoint |= {"StockDataModule": data.state_dict(), "datamodule_hyper_parameters": dict(data.hparams)}
    for place in (run.best_checkpoint, run.last_checkpoint):
        write_checkpoint(checkpoint | stamp("checkpoint"), place)
    write_text(run.folder / "config.yaml", config.as_yaml())
    write_text(run.folder / "metrics.csv", "epoch,step,train_loss,val_loss,wall_seconds\n")
    summary: dict[str, Any] = stamp("run") | {
        "status": "finished",
        "epochs": 0,
        "best": {"epoch": None, "val_loss": None},
    }
    summary |= {
        "stocklstm": __version__,
        "imported_from": str(path),
        "data": facts,
        "assumed": _assumed(weights, config, data),
    }
    write_json(run.folder / "summary.json", summary | PhaseTimer().summary())
    sizes = ", ".join(f"{name} to {len(bias)}" for name, (_, bias) in weights.head.items())
    console.item(
        "Model", f"an LSTM of {len(weights.layers)} x {weights.hidden_size} on {weights.inputs} features, then {sizes}"
    )
    for assumption in summary["assumed"]:
        console.item("Assumed", assumption)
    console.say(f"{'Saved':<11}{run.folder}")
    return run


def _as_ours(path: Path, weights: PlainWeights, model: StockLSTM) -> Weights:
    features, outputs = model.hparams["num_features"], model.task.width
    if weights.inputs != features:
        fix = "List the ones that it was trained on, in their order, with --data.features."
        raise UserError(f"{path}: its LSTM takes {weights.inputs} features, and the data has {features}. {fix}")
    ours = {
        f"lstm.{key}_l{number}": values for number, layer in enumerate(weights.layers) for key, values in layer.items()
    }
    ours["lstm.weight_ih_l0"] = functional.pad(
        ours["lstm.weight_ih_l0"], (0, -features % model.hparams["pad_features_to"])
    )
    *hidden, (weight, bias) = weights.head.values()
    if (len(bias), outputs) == (1, 2):  # a sigmoid of z is a softmax of 0 and z
        weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
    if len(bias) != outputs:
        wanted = f"the data has {outputs} classes" if outputs > 1 else "a rank or a return needs one"
        raise UserError(
            f"{path}: its head has {len(bias)} outputs, and {wanted}. Check --data.label and --data.target."
        )
    scale = model.hparams["target_scale"] or 1.0  # our head works in these units
    for number, pair in enumerate([*hidden, (weight / scale, bias / scale)]):
        ours |= {f"head.{2 * number}.weight": pair[0], f"head.{2 * number}.bias": pair[1]}
    return ours


def _assumed(weights: PlainWeights, config: Settings, data: StockDataModule) -> list[str]:
    """What a state_dict does not say."""
    options, table = data.options, data.samples.table
    scaling = (
        "unscaled" if options.scaling == "none" else f"with {options.scaling} scaling, fitted on this file just now"
    )
    outputs = f"logits of the classes {table.classes}" if table.classes else f"the predicted {options.target}"
    seen = (
        f"nothing from {data.samples.dates['test_start']} on"
        if options.split == "date"
        else "all of this file, and nothing later"
    )
    activation = (
        f"The head runs {', '.join(weights.head)} in that order (else reorder the state_dict), and "
        f"{config['model.head_activation']} follows each but the last (--model.head_activation)."
    )
    return [
        f"The features came in the order above, {scaling} (--data.scaling), and blanks as 0.",
        f"A window is {table.period.count(options.look_back)} (--data.look_back), read from a zero state. The head "
        f"reads the top layer on its last day, and gives {outputs}.",
        *[activation] * (len(weights.head) > 1),
        f"The weights have seen {seen}. If they saw more, a report flatters them.",
    ]
