"""`stocklstm export`: write a run's model for ONNX Runtime, or for plain PyTorch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.config.settings import Settings
from stocklstm.data.windows.fitted import FittedData
from stocklstm.data.windows.scaling import Scaler
from stocklstm.exchange.to_onnx import graph_metadata, write_onnx
from stocklstm.exchange.to_pytorch import is_unchanged, metadata_file, weights_metadata, write_pytorch
from stocklstm.ingest.table import FEATURE_FILE
from stocklstm.model.module import StockLSTM
from stocklstm.model.objectives import OutputWords
from stocklstm.runs.checkpoints import StoredCheckpoint, checkpoint_at
from stocklstm.runs.folds import is_study
from stocklstm.training import inheritance
from stocklstm.training.assembly import load_weights

_WRITERS = {".onnx": write_onnx, ".pth": write_pytorch, ".pt": write_pytorch}
_FILTERS = ("data.universe", "data.common_stocks", "data.min_price", "data.min_market_cap", "data.min_traded_value")
_NO_LIMIT = float(np.finfo(np.float32).max)  # JSON has no infinity
_METADATA_KEYS = {"features", "classes", "look_back", "scaling", "input", "output"}  # by which an export is known
_BUILT_IN_FEATURES = " Built-in features are in the table.parquet of `stocklstm prepare`, run on the whole market."


def export(run: str, output: Path, settings: Settings, overwrite: bool) -> None:
    """Write the run's model in the format that the output's ending names."""
    write = _WRITERS.get(output.suffix.lower())
    if write is None:
        raise UserError(f"--output is {str(output)!r}. Give a name that ends in .onnx or .pth.")
    if not overwrite:
        _refuse_to_replace_others_files(output)
    inputs.declare_outputs([output] if write is write_onnx else [output, metadata_file(output)])
    if is_study(Path(run).expanduser()):
        raise UserError(f"{run}: it holds several models. Give one of the runs inside it.")

    saved = checkpoint_at(Path(run))
    settings = inheritance.for_scoring(settings, saved)
    exportable = _load_exportable(settings, saved)
    write(exportable, output)

    console.item("Input", exportable.input_description())
    console.item("Output", exportable.output_words.predictions)
    if settings.data.scoring == "shared":
        note = "It scores exact windows, as `predict --data.scoring=exact` does. The run's default is shared."
        console.item("Note", note)
    console.path_item("Saved", output)


@inputs.of_one_command()  # the earlier export that it reads is no input
def _refuse_to_replace_others_files(output: Path) -> None:
    fix = "Choose another --output, or pass --overwrite."
    is_onnx = output.suffix.lower() == ".onnx"
    if output.exists() and not _is_earlier_export(output, is_onnx):
        raise UserError(f"{output}: it exists, and is no earlier export. {fix}")
    beside = metadata_file(output)
    if not is_onnx and beside.exists() and not weights_metadata(output).keys() >= _METADATA_KEYS:
        raise UserError(f"{beside}: it exists, and is of no earlier export. {fix}")


def _is_earlier_export(path: Path, is_onnx: bool) -> bool:
    if is_onnx:
        return graph_metadata(path).keys() >= _METADATA_KEYS
    metadata = weights_metadata(path)
    return metadata.keys() >= _METADATA_KEYS and is_unchanged(path, metadata)


@dataclass(frozen=True)
class Exportable:
    """A run's model, with all that someone needs to know to use it without stocklstm."""

    model: StockLSTM
    fitted: FittedData
    look_back: int
    target: str
    filters: list[str]  # the options that decide which stocks are ranked

    @property
    def features(self) -> list[str]:
        return self.fitted.scaler.features

    @property
    def output_words(self) -> OutputWords:
        return self.model.objective.words(self.target, self.fitted.classes)

    def scaling(self) -> dict[str, list[float]]:
        """Return each feature's `center`, `scale` and `limit`. The model takes (raw - center) / scale, clipped."""
        scaler = self.fitted.scaler
        is_scaled = [_is_scaled(scaler, name) for name in self.features]
        return {
            "center": [scaler.center[i] if scaled else 0.0 for i, scaled in enumerate(is_scaled)],
            "scale": [scaler.scale[i] if scaled else 1.0 for i, scaled in enumerate(is_scaled)],
            "limit": [scaler.limit if scaled else _NO_LIMIT for scaled in is_scaled],
        }

    def input_description(self) -> str:
        scaler = self.fitted.scaler
        shape = f"float32 [batch, {self.look_back}, {len(self.features)}]"
        values = _rank_recipe(scaler, self.filters) if scaler.method == "rank" else "the raw features."
        description = f"{shape}, oldest row first, NaN for a blank: {values}"
        if self.fitted.kind != FEATURE_FILE:
            description += _BUILT_IN_FEATURES
        return description

    def metadata(self) -> dict[str, Any]:
        """Return what is stored with the export. Users' programs read these keys, so none may be renamed."""
        return {
            "features": self.features,
            "classes": self.fitted.classes,
            "look_back": self.look_back,
            "scaling": self.fitted.scaler.method,
            "target": self.target,
            "horizon": self.fitted.horizon,
            "input": self.input_description(),
            "output": self.output_words.predictions,
        }


def _load_exportable(settings: Settings, saved: StoredCheckpoint) -> Exportable:
    """Load the model without any data. `settings` must have inherited the checkpoint's options."""
    look_back = settings.data.look_back
    traceable: dict[str, Any] = {"kernel": "torch", "layout": "dense"}  # the others cannot be written as a graph
    options = settings.model.as_dict() | traceable
    model = StockLSTM(
        **options,
        num_features=len(saved.fitted.scaler.features),
        num_classes=saved.content["hyper_parameters"]["num_classes"],
        look_back=look_back,
        longest_sequence=look_back,
        set_of_features=saved.fitted.set_of_features,
        target_scale=saved.fitted.target_scale,
    )
    load_weights(model, saved)
    filters = [f"{key} {settings[key]}" for key in _FILTERS if settings[key]]
    return Exportable(model.eval(), saved.fitted, look_back, settings.data.target, filters)


def _is_scaled(scaler: Scaler, feature: str) -> bool:
    """Tell whether the export scales a feature. It cannot rank one: that needs all stocks, and a window has one."""
    if scaler.method == "rank":
        return feature in scaler.market_wide
    return bool(scaler.center)


def _rank_recipe(scaler: Scaler, filters: list[str]) -> str:
    passing = f" and pass the run's filters ({', '.join(filters)})" if filters else ""
    recipe = (
        f"each feature's rank among the stocks that trade on that date{passing}: the rows marked `eligible`, where "
        "the table has that column. That needs the whole market. Give ((below + at_or_below) / stocks - 1) * sqrt(3), "
        "counting only those stocks that have a value. A row that is not among them is ranked against them too."
    )
    if scaler.market_wide:
        recipe += f" Give these raw: {', '.join(scaler.market_wide)}."
    return recipe
