"""Measure the losses of forecasts. All that differs between classes and numbers is decided here."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import ClassVar

import numpy as np
import pandas as pd

from stocklstm.evaluation.baselines import FOR_CLASSES, FOR_NUMBERS, MEAN, PRIOR, ZERO, Baseline
from stocklstm.evaluation.forecasters import MODEL_KEY, Forecaster
from stocklstm.evaluation.statistics import Estimate, log_losses, matthews, newey_west
from stocklstm.ingest.table import NO_LABEL, ClassValue, Table
from stocklstm.trading.cross_sections import CrossSections, Ranked

COLLAPSE_SHARE = 0.95  # a model that predicts one class for this share of the samples has collapsed
# With a date's stocks in the order of their returns, the class may fall at this share of the steps from one stock to
# the next. For scale: 5-day returns against classes cut from 20-day ones give over 0.2.
OUT_OF_ORDER_SHARE = 0.05


@dataclass(frozen=True)
class Losses:
    """The forecasters' losses, by their keys. One that only ranks stocks has no loss, and is left out."""

    by_date: dict[str, pd.Series]  # the mean loss on each date
    overall: pd.DataFrame  # a row for each forecaster, and a column for each of the target's measures
    confusion: np.ndarray | None = None  # the model's counts, as [true class, predicted class]
    # Diebold and Mariano's test for each pair: the squared error that the first saves against the second.
    error_saved: dict[tuple[str, str], Estimate] = field(default_factory=dict)
    collapse: str | None = None  # a note, if the model predicts one class for nearly all samples


class Task(ABC):
    """The kind of target: classes or a number.

    It follows from the labels and not from the model's objective, since a file of scores has none.
    """

    column: ClassVar[str]  # holds the truth in a frame of samples
    loss_name: ClassVar[str]
    loss_format: ClassVar[str]  # shows a difference between two losses
    loss_caveat: ClassVar[str] = ""  # said when the model's loss is lower than a baseline's
    baselines: ClassVar[tuple[Baseline, ...]]
    chance: ClassVar[Baseline]  # the baseline that ranks nothing
    forecast_columns: ClassVar[str]  # matches the columns of `predict` that forecast the target

    @abstractmethod
    def losses(
        self, frame: pd.DataFrame, sections: CrossSections, forecasters: Sequence[Forecaster], lags: int
    ) -> Losses: ...

    def has_label(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark the samples whose outcome is known."""
        truth = frame[self.column].to_numpy()
        return ~np.isnan(truth) if truth.dtype.kind == "f" else truth != NO_LABEL

    def contradicts_returns(self, frame: pd.DataFrame, returns: Ranked) -> bool:
        """Tell whether the labels show that `forward_return` is not the return that they were made from."""
        return False


@dataclass(frozen=True)
class Classification(Task):
    """A target of classes, judged by its log loss."""

    values: list[ClassValue]

    column = "class"
    loss_name = "log loss"
    loss_format = "+.4f"
    loss_caveat = "That alone earns nothing: it can come from telling calm stocks from volatile ones."
    baselines = FOR_CLASSES
    chance = PRIOR
    forecast_columns = r"^p_\d+$"

    def losses(
        self, frame: pd.DataFrame, sections: CrossSections, forecasters: Sequence[Forecaster], lags: int
    ) -> Losses:
        truth = frame[self.column].to_numpy(np.intp)
        classes = len(self.values)
        by_date = {}
        overall = {}
        matrices = {}
        for forecaster in forecasters:
            probabilities = forecaster.probabilities(frame)
            if probabilities is None:
                continue
            losses = log_losses(probabilities, truth)
            cells = truth * classes + probabilities.argmax(axis=1)
            matrix = np.bincount(cells, minlength=classes**2).reshape(classes, -1)
            by_date[forecaster.key] = sections.means(losses)
            overall[forecaster.key] = (losses.mean(), np.trace(matrix) / len(truth), matthews(matrix))
            matrices[forecaster.key] = matrix

        table = pd.DataFrame.from_dict(overall, "index", columns=["log_loss", "accuracy", "mcc"])
        if MODEL_KEY not in matrices:  # a file of scores gives no probabilities
            return Losses(by_date, table)
        confusion = matrices[MODEL_KEY]
        return Losses(by_date, table, confusion, collapse=_collapse_note(confusion, self.values))

    def contradicts_returns(self, frame: pd.DataFrame, returns: Ranked) -> bool:
        """Tell whether higher returns on a date often have lower classes, which a cut of them never gives."""
        sections = returns.sections
        is_known = ~np.isnan(returns.values)
        # [dates, ranks]. Of tied returns, one stands for all.
        classes = np.full((len(sections.dates), sections.stocks.max()), np.nan, np.float32)
        classes[sections.day[is_known], returns.lower[is_known]] = frame[self.column].to_numpy()[is_known]
        steps = np.diff(classes)
        return bool(np.count_nonzero(steps < 0) > OUT_OF_ORDER_SHARE * np.count_nonzero(~np.isnan(steps)))


@dataclass(frozen=True)
class Regression(Task):
    """A target that is a return or its rank. R² and Diebold and Mariano's test follow Gu, Kelly and Xiu (2020)."""

    column = "label"
    loss_name = "squared error"
    loss_format = "+.3g"
    baselines = FOR_NUMBERS
    chance = ZERO
    forecast_columns = r"^score$"

    def losses(
        self, frame: pd.DataFrame, sections: CrossSections, forecasters: Sequence[Forecaster], lags: int
    ) -> Losses:
        truth = frame[self.column].astype(np.float64)
        errors_of_zero = (truth**2).sum()
        by_date = {}
        overall = {}
        for forecaster in forecasters:
            value = forecaster.value(frame)
            if value is None:
                continue
            errors = (truth - value) ** 2
            by_date[forecaster.key] = sections.means(errors.to_numpy())
            overall[forecaster.key] = (errors.mean() ** 0.5, 1 - errors.sum() / errors_of_zero)

        table = pd.DataFrame.from_dict(overall, "index", columns=["rmse", "r2"])
        if MEAN.key in overall:
            table["r2_against_mean"] = 1 - (table["rmse"] / table["rmse"][MEAN.key]) ** 2
        error_saved = {
            (first, second): newey_west(by_date[second] - by_date[first], lags)
            for first, second in combinations(by_date, 2)
        }
        return Losses(by_date, table, error_saved=error_saved)


def task_of(table: Table) -> Task:
    if table.classes:
        return Classification(table.classes)
    return Regression()


def _collapse_note(confusion: np.ndarray, classes: list[ClassValue]) -> str | None:
    predicted_shares = confusion.sum(axis=0) / confusion.sum()
    favourite = int(predicted_shares.argmax())
    share = predicted_shares[favourite]
    if share < COLLAPSE_SHARE:
        return None
    return f"The model has collapsed to one class: it predicts {classes[favourite]!r} for {share:.0%} of the samples."
