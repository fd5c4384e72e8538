"""The forecasters that a report judges: the model, the baselines, and other runs or files of scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

MODEL_KEY = "p"  # `predict` writes the model's probabilities as p_0, p_1, ...


@dataclass(frozen=True)
class Forecaster:
    """A source of forecasts, which are columns in a frame of samples: KEY_0, KEY_1, ... or, for a score, KEY.

    Results are looked up by `key`. The `name` is only shown: it can come from a user's file or class.
    """

    key: str
    name: str
    predicts_target: bool = False  # with a numeric target: its score forecasts that, and does not merely rank stocks
    weighting: str = "equal"  # by which it is traded, unless the options say otherwise
    # For the optimiser: the scale of its forecast that validation chose, by the date from which each holds.
    scales: pd.Series | None = field(default=None, compare=False)

    def probabilities(self, frame: pd.DataFrame) -> np.ndarray | None:
        """Return its probabilities as [samples, classes], if it gives any."""
        columns = frame.filter(regex=rf"^{self.key}_\d+$")
        if columns.empty:
            return None
        return columns.to_numpy()

    def score(self, frame: pd.DataFrame) -> pd.Series | None:
        """Return what it ranks stocks by, if it ranks them."""
        probabilities = self.probabilities(frame)
        if probabilities is None:
            return frame.get(self.key)
        return pd.Series(probabilities[:, -1] - probabilities[:, 0], frame.index)

    def has_forecasts(self, frame: pd.DataFrame) -> bool:
        return any(forecast(frame) is not None for forecast in (self.probabilities, self.score, self.value))

    def value(self, frame: pd.DataFrame) -> pd.Series | None:
        """Return its forecast of a numeric target, if it makes one."""
        if not self.predicts_target:
            return None
        return self.score(frame)


class Model(Forecaster):
    """The forecaster that a report is about. Its columns are those of `predict`."""

    @classmethod
    def named(cls, name: str, predicts_target: bool = True, weighting: str = "equal") -> "Model":
        return cls(MODEL_KEY, name, predicts_target, weighting)

    def score(self, frame: pd.DataFrame) -> pd.Series:
        return frame["score"]


def line_up(model: Forecaster, baselines: Sequence[Forecaster], rivals: Sequence[Forecaster]) -> list[Forecaster]:
    """Return all forecasters, the model first, under names that differ.

    A baseline always keeps its name, so that "momentum" means the same in every report. A model of that name is shown
    as "momentum (model)", and the first rival of that name as "momentum (1)".
    """
    baseline_names = [baseline.name for baseline in baselines]
    forecasters = [_renamed(model, baseline_names, "model"), *baselines]
    for number, rival in enumerate(rivals, start=1):
        taken = [forecaster.name for forecaster in forecasters]
        forecasters.append(_renamed(rival, taken, str(number)))
    return forecasters


def _renamed(forecaster: Forecaster, taken: Collection[str], mark: str) -> Forecaster:
    name = forecaster.name
    while name in taken:
        name = f"{name} ({mark})"
    return replace(forecaster, name=name)
