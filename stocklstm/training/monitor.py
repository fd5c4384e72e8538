"""A validation's figures, and the `monitor` among them that chooses best.ckpt, ends patience and ranks a sweep."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, Trainer

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.options.model import is_portfolio_loss
from stocklstm.config.settings import Settings
from stocklstm.data.batches.batch import Batch
from stocklstm.data.windows import splits
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.ranking import rank_ics
from stocklstm.trading.cross_sections import CrossSections, Ranked
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market
from stocklstm.trading.schedule import overlap_lags

FEWEST_STOCKS = 5  # on a typical date. A ranking of fewer is nearly all noise.
CLEAR_LEAD = 2  # standard errors
_GAINS = {"loss": "a lower loss", "rank_ic": "a higher rank IC", "sharpe": "a higher Sharpe ratio"}

ByDate = dict[str, float]  # a value for each date, whose mean is a validation's figure. Checkpoints store it.


@dataclass(frozen=True)
class Monitor:
    """The figure by which validations are compared: `loss`, `rank_ic` or `sharpe`."""

    name: str

    @property
    def key(self) -> str:
        """The figure's column in metrics.csv."""
        return f"val_{self.name}"

    @property
    def gain(self) -> str:
        """The words for an improvement, such as "a lower loss"."""
        return _GAINS[self.name]

    def cost(self, validation: Mapping[str, Any]) -> float:
        """Return the figure so that lower is better. An undefined one, as when all scores are equal, is worst."""
        value = validation.get(self.key)
        if value is None:
            return math.inf
        return value if self.name == "loss" else -value

    def text(self, validation: Mapping[str, Any]) -> str:
        value = validation.get(self.key)
        return f"{self.key} undefined" if value is None else f"{self.key} {value:.4f}"


def is_clear_lead(lead: float, one: ByDate, other: ByDate, overlap: int) -> bool:
    """Tell whether a lead between two validations is beyond the noise of their difference, date by date.

    Each date's label overlaps those of `overlap` dates. With nothing to measure the noise by, any lead counts.
    """
    differences = pd.Series([one[date] - other[date] for date in one if date in other], dtype=float)
    dates = len(differences)
    if not 0 < lead < math.inf or dates < 2:
        return lead > 0
    # Imported here, since it loads SciPy.
    from stocklstm.evaluation.statistics import newey_west

    t = newey_west(differences - differences.mean() + lead, overlap_lags(overlap, dates)).t
    if not math.isnan(t):
        return t > CLEAR_LEAD
    # Too few dates for Newey and West, so those that overlap count as one.
    return bool(lead > CLEAR_LEAD * differences.std() / math.sqrt(max(1, dates / overlap)))


def needs_sharpe(monitor: str, loss: str) -> bool:
    return monitor == "sharpe" or is_portfolio_loss(loss)


def with_every_date(settings: Settings) -> Settings:
    """Validate on every date, as a Sharpe ratio needs: a strategy seen on one date in five shows no turnover."""
    stride = settings.data.val_stride
    if stride not in (None, 1):
        raise UserError(f"--data.val_stride is {stride}, but a Sharpe ratio needs every date. Remove it.")
    return settings.with_values({"data.val_stride": 1})


def choose_monitor(asked: str, samples: Samples) -> Monitor:
    """Return the monitor that is asked for or, with a warning, the loss if the validation period cannot give it."""
    if asked == "loss" or not samples.counts["val"]:
        return Monitor("loss")
    obstacle = _obstacle(asked, samples)
    if obstacle:
        console.warn(f"monitor is {asked}, but {obstacle}. The validation loss chooses the best checkpoint instead.")
        return Monitor("loss")
    return Monitor(asked)


def _obstacle(asked: str, samples: Samples) -> str | None:
    """Return why the validation period cannot give this figure, or None if it can."""
    stocks_on_day = np.bincount(samples.table.index["day"][samples.end_rows("val")])
    stocks = int(np.median(stocks_on_day[stocks_on_day > 0]))
    if stocks < FEWEST_STOCKS:
        return f"a validation date has {stocks} stock(s), too few to rank; it takes {FEWEST_STOCKS}"
    if asked == "sharpe" and "forward_return" not in samples.table.columns:
        return "the file has no column forward_return"
    return None


class RankingScores(Callback):
    """Measures each validation and test as the report would: by the rank IC and, if asked, the Sharpe ratio.

    The scores are gathered on the device, and measured once, on the host, with those of all ranks.
    """

    def __init__(self, samples: Samples, with_sharpe: bool) -> None:
        self.names = ("rank_ic", "sharpe") if with_sharpe else ("rank_ic",)
        self.values: dict[str, float] = {}  # the latest, by name. NaN where one is undefined.
        self.by_date: dict[str, ByDate] = {}  # the same and the loss, as far as they are known by date
        self.tied_share = 0.0
        self._samples = samples
        self._batches: list[list[torch.Tensor]] = []
        # The scored samples' dates and outcomes are the same in every validation, so `_look_up` runs once.
        self._frame: pd.DataFrame | None = None
        self._holding: Holding | None = None

    @property
    def overlap(self) -> int:
        """How many of the validated dates have labels that cover any one day."""
        return math.ceil(self._samples.table.horizon / self._samples.val_stride)

    def on_validation_batch_end(self, trainer: Trainer, module: Any, scores: Any, batch: Batch, *_: Any) -> None:
        # A window without a label counts too, since a strategy would have traded it.
        is_scored = torch.ones_like(batch.y, dtype=torch.bool) if batch.wanted is None else batch.wanted
        parts = [is_scored.flatten() & (batch.num_samples > 0), batch.end_rows.flatten(), scores.flatten()]
        self._batches.append(parts if module.label_losses is None else [*parts, module.label_losses])

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self._judge(trainer, module, "val")

    def on_test_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self._judge(trainer, module, "test")

    def on_test_batch_end(self, trainer: Trainer, module: Any, scores: Any, batch: Batch, *_: Any) -> None:
        self.on_validation_batch_end(trainer, module, scores, batch)

    def _judge(self, trainer: Trainer, module: Any, period: str) -> None:
        end_rows, scores, *losses = self._of_all_ranks(trainer.world_size)
        self.by_date = {}
        self.values = dict.fromkeys(self.names, math.nan)
        if self._samples.table.dates and len(end_rows):
            self._measure(end_rows, pd.Series(scores), module.hparams["cost_bps"])
            if losses:
                self.by_date["loss"] = _losses_by_date(self._samples, end_rows, losses[0])
        if module.objective.is_for_portfolio:  # its loss needs all stocks of a date, so no batch can give it
            self.values["loss"] = -self.values["sharpe"]
            self.by_date["loss"] = {date: -value for date, value in self.by_date.get("sharpe", {}).items()}
        defined = {f"{period}_{name}": value for name, value in self.values.items() if not math.isnan(value)}
        module.log_dict(defined, batch_size=1, sync_dist=True)

    def _of_all_ranks(self, ranks: int) -> list[np.ndarray]:
        """Return the end rows of all ranks in order, their scores and, if the objective gives them, their losses."""
        is_scored, *columns = (torch.cat(parts).cpu().numpy() for parts in zip(*self._batches, strict=True))
        self._batches = []
        by_rank: list[Any] = [[column[is_scored] for column in columns]] * ranks
        if ranks > 1:
            torch.distributed.all_gather_object(by_rank, by_rank[0])
        end_rows, *others = (np.concatenate(parts) for parts in zip(*by_rank, strict=True))
        order = end_rows.argsort()
        return [end_rows[order].astype(np.int64), *(column[order] for column in others)]

    def _measure(self, end_rows: np.ndarray, scores: pd.Series, cost_bps: float) -> None:
        if self._frame is None or not np.array_equal(self._frame["end_row"], end_rows):
            self._frame, self._outcome = _look_up(self._samples, end_rows)
            self._holding = None
        ranked = self._outcome.sections.rank(scores)
        ics = rank_ics(ranked, self._outcome)
        self.values["rank_ic"] = float(ics.mean())
        self.by_date["rank_ic"] = _as_plain(ics)
        self.tied_share = ranked.tied_share
        if "sharpe" in self.names and "forward_return" in self._samples.table.columns:
            # Imported here, since it loads SciPy.
            from stocklstm.evaluation.portfolios import weighted_by_score

            self._holding = self._holding or _holding_of(self._samples, end_rows)
            test = weighted_by_score(self._frame, ranked, self._holding)
            self.values["sharpe"] = float(test.sharpe(cost_bps)) if test else math.nan
            if test and not math.isnan(self.values["sharpe"]):
                self.by_date["sharpe"] = _as_plain(
                    test.after_costs(cost_bps) * test.schedule.per_year / test.volatility
                )


def _losses_by_date(samples: Samples, end_rows: np.ndarray, losses: np.ndarray) -> ByDate:
    """Return each date's summed loss over an average date's labels, so that a date counts as it does in the loss."""
    table = samples.table
    has_label = samples.status[end_rows] > splits.UNLABELLED
    day = table.index["day"][end_rows[has_label]]
    days = np.flatnonzero(np.bincount(day))
    sums = np.bincount(day, losses[has_label])[days]
    return _as_plain(pd.Series(sums * len(days) / len(day), table.calendar[days]))


def _as_plain(by_date: pd.Series) -> ByDate:
    known = by_date.dropna()
    return dict(zip(known.index.astype(str).tolist(), known.tolist(), strict=True))


def _look_up(samples: Samples, end_rows: np.ndarray) -> tuple[pd.DataFrame, Ranked]:
    """Return these samples' dates and rows, and their outcomes: the forward return or, without any, the label."""
    table = samples.table
    frame = pd.DataFrame({"date": table.calendar[table.index["day"][end_rows]], "end_row": end_rows})
    outcome = samples.labels[end_rows]
    has_label = samples.status[end_rows] > splits.UNLABELLED
    if "forward_return" in table.columns:
        returns = table.column("forward_return").take(end_rows + samples.options.label_lag, mode="clip")
        if not np.isnan(returns[has_label]).all():
            outcome = returns
    return frame, CrossSections(frame["date"]).rank(np.where(has_label, outcome, np.nan))


def _holding_of(samples: Samples, end_rows: np.ndarray) -> Holding:
    """Return the label's holding. A validation's market ends before the test, so that no stuck position sees that."""
    test_start = samples.split.test_start
    is_before_test = samples.table.index["day"][end_rows].max() < test_start
    market = Market.of(samples.table, end_rows, samples.options.price_limits)
    return Holding(market.before(test_start) if is_before_test else market, samples.options.label_lag)
