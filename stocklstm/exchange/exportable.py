"""A run's model, with all that someone needs to know to use it without stocklstm."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stocklstm.config.settings import Settings
from stocklstm.data.table import FEATURE_FILE
from stocklstm.data.windows.fitted import FittedData
from stocklstm.data.windows.scaling import Scaler
from stocklstm.model.module import StockLSTM
from stocklstm.objectives import OutputWords
from stocklstm.run_store.checkpoints import StoredCheckpoint
from stocklstm.training.assembly import load_weights

_FILTERS = ("data.universe", "data.common_stocks", "data.min_price", "data.min_market_cap")
_NO_LIMIT = float(np.finfo(np.float32).max)  # JSON has no infinity
METADATA_KEYS = {"features", "classes", "look_back", "scaling", "input", "output"}  # by which an export is known
_BUILT_IN_FEATURES = " Built-in features are in the table.parquet of `stocklstm prepare`, run on the whole market."


@dataclass(frozen=True)
class Scaling:
    """A value for each feature. The model takes (raw - center) / scale, clipped to between -limit and limit."""

    center: list[float]
    scale: list[float]
    limit: list[float]


@dataclass(frozen=True)
class Exportable:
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

    def scaling(self) -> Scaling:
        scaler = self.fitted.scaler
        is_scaled = [_is_scaled(scaler, name) for name in self.features]
        return Scaling(
            center=[scaler.center[i] if scaled else 0.0 for i, scaled in enumerate(is_scaled)],
            scale=[scaler.scale[i] if scaled else 1.0 for i, scaled in enumerate(is_scaled)],
            limit=[scaler.limit if scaled else _NO_LIMIT for scaled in is_scaled],
        )

    def input_description(self) -> str:
        scaler = self.fitted.scaler
        shape = f"float32 [batch, {self.look_back}, {len(self.features)}]"
        values = _rank_recipe(scaler, self.filters) if scaler.method == "rank" else "the raw features."
        description = f"{shape}, oldest row first, NaN for a blank: {values}"
        if self.fitted.kind != FEATURE_FILE:
            description += _BUILT_IN_FEATURES
        return description

    def metadata(self) -> dict[str, Any]:
        """Users' programs read these keys, so none may be renamed or dropped."""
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


def load_exportable(settings: Settings, saved: StoredCheckpoint) -> Exportable:
    """It needs no data: the checkpoint has the sizes. `settings` must have inherited the checkpoint's options."""
    look_back = settings.data.look_back
    traceable: dict[str, Any] = {"kernel": "torch", "layout": "dense"}  # the others cannot be written as a graph
    options = settings.model.as_dict() | traceable
    model = StockLSTM(
        **options,
        num_features=len(saved.fitted.scaler.features),
        num_classes=saved.content["hyper_parameters"]["num_classes"],
        look_back=look_back,
        longest_sequence=look_back,
        target_scale=saved.fitted.target_scale,
    )
    load_weights(model, saved)
    filters = [f"{key} {settings[key]}" for key in _FILTERS if settings[key]]
    return Exportable(model.eval(), saved.fitted, look_back, settings.data.target, filters)


def _is_scaled(scaler: Scaler, feature: str) -> bool:
    """A feature that is ranked within its date passes unchanged: ranking needs all stocks, and a window has one."""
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
