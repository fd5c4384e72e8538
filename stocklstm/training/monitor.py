"""`monitor`: the figure of a validation that chooses best.ckpt, ends patience and ranks a sweep."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.objectives import is_portfolio_loss

FEWEST_STOCKS = 5  # on a typical date. A ranking of fewer is nearly all noise.
_GAINS = {"loss": "a lower loss", "rank_ic": "a higher rank IC", "sharpe": "a higher Sharpe ratio"}


@dataclass(frozen=True)
class Monitor:
    name: str

    @property
    def key(self) -> str:
        """Its column in metrics.csv."""
        return f"val_{self.name}"

    @property
    def gain(self) -> str:
        return _GAINS[self.name]

    def cost(self, validation: Mapping[str, Any]) -> float:
        """Lower is better. A validation in which the figure is undefined, as when all scores are equal, is worst."""
        value = validation.get(self.key)
        if value is None:
            return math.inf
        return value if self.name == "loss" else -value

    def text(self, validation: Mapping[str, Any]) -> str:
        value = validation.get(self.key)
        return f"{self.key} undefined" if value is None else f"{self.key} {value:.4f}"


def needs_sharpe(monitor: str, loss: str) -> bool:
    return monitor == "sharpe" or is_portfolio_loss(loss)


def with_every_date(settings: Settings) -> Settings:
    """For a Sharpe ratio. A strategy that is seen on one date in five has no turnover to measure."""
    stride = settings.data.val_stride
    if stride not in (None, 1):
        raise UserError(f"--data.val_stride is {stride}, but a Sharpe ratio needs every date. Remove it.")
    return settings.with_values({"data.val_stride": 1})


def choose_monitor(asked: str, samples: Samples) -> Monitor:
    """The loss, with a warning, if the validation period cannot give the figure that is asked for."""
    if asked == "loss" or not samples.counts["val"]:
        return Monitor("loss")
    obstacle = _obstacle(asked, samples)
    if obstacle:
        console.warn(f"monitor is {asked}, but {obstacle}. The validation loss chooses the best checkpoint instead.")
        return Monitor("loss")
    return Monitor(asked)


def _obstacle(asked: str, samples: Samples) -> str | None:
    stocks_on_day = np.bincount(samples.table.index["day"][samples.end_rows("val")])
    stocks = int(np.median(stocks_on_day[stocks_on_day > 0]))
    if stocks < FEWEST_STOCKS:
        return f"a validation date has {stocks} stock(s), too few to rank; it takes {FEWEST_STOCKS}"
    if asked == "sharpe" and "forward_return" not in samples.table.columns:
        return "the file has no column forward_return"
    return None
