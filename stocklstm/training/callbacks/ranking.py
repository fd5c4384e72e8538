"""Judge each validation as the report would: by the rank IC of its scores and, if asked, by their Sharpe ratio."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, Trainer

from stocklstm.data.batches.batch import Batch
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.cross_sections import CrossSections, Ranked, rank_ics
from stocklstm.evaluation.holdings import Holding


@dataclass(frozen=True)
class _Truth:
    """What is known of the scored samples. It is the same in every validation, so it is kept."""

    frame: pd.DataFrame  # with the columns that a backtest needs, but for the score
    outcome: Ranked  # the forward return, or in a file without any the label
    holding: Holding


class RankingScores(Callback):
    """It gathers the scores on the device, and judges them once, on the host, with those of all ranks."""

    def __init__(self, samples: Samples, with_sharpe: bool) -> None:
        self.names = ("rank_ic", "sharpe") if with_sharpe else ("rank_ic",)
        self.values: dict[str, float] = {}  # the latest, by name. NaN where one is undefined.
        self.tied_share = 0.0
        self._samples = samples
        self._batches: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        self._truth: _Truth | None = None

    def on_validation_batch_end(self, trainer: Trainer, module: Any, scores: Any, batch: Batch, *_: Any) -> None:
        self._batches.append((batch.end_rows.flatten(), batch.is_labelled().flatten(), scores.flatten()))

    def on_validation_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self._judge(trainer, module, "val")

    def on_test_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self._judge(trainer, module, "test")

    def on_test_batch_end(self, trainer: Trainer, module: Any, scores: Any, batch: Batch, *_: Any) -> None:
        self.on_validation_batch_end(trainer, module, scores, batch)

    def _judge(self, trainer: Trainer, module: Any, period: str) -> None:
        end_rows, scores = self._of_all_ranks(trainer.world_size)
        self.values = dict.fromkeys(self.names, math.nan)
        if self._samples.table.dates and len(end_rows):
            self._measure(end_rows, pd.Series(scores), module.hparams["cost_bps"])
        if module.objective.is_for_portfolio:  # its loss needs all stocks of a date, so no batch can give it
            self.values["loss"] = -self.values["sharpe"]
        defined = {f"{period}_{name}": value for name, value in self.values.items() if not math.isnan(value)}
        module.log_dict(defined, batch_size=1, sync_dist=True)

    def _of_all_ranks(self, ranks: int) -> tuple[np.ndarray, np.ndarray]:
        """The end rows in order, and their scores."""
        end_rows, is_labelled, scores = (torch.cat(parts).cpu().numpy() for parts in zip(*self._batches, strict=True))
        self._batches = []
        by_rank: list[Any] = [(end_rows[is_labelled], scores[is_labelled])] * ranks
        if ranks > 1:
            torch.distributed.all_gather_object(by_rank, by_rank[0])
        end_rows, scores = (np.concatenate(parts) for parts in zip(*by_rank, strict=True))
        order = end_rows.argsort()
        return end_rows[order].astype(np.int64), scores[order]

    def _measure(self, end_rows: np.ndarray, scores: pd.Series, cost_bps: float) -> None:
        if self._truth is None or not np.array_equal(self._truth.frame["end_row"], end_rows):
            self._truth = self._truth_of(end_rows)
        truth = self._truth
        ranked = truth.outcome.sections.rank(scores)
        self.values["rank_ic"] = float(rank_ics(ranked, truth.outcome).mean())
        self.tied_share = ranked.tied_share
        if "sharpe" in self.names and "forward_return" in truth.frame:
            # Imported here, since it loads statsmodels.
            from stocklstm.evaluation.portfolios import score_weighted_sharpe

            self.values["sharpe"] = score_weighted_sharpe(truth.frame, ranked, truth.holding, cost_bps)

    def _truth_of(self, end_rows: np.ndarray) -> _Truth:
        table = self._samples.table
        date = table.calendar[table.index["day"][end_rows]]
        frame = pd.DataFrame({"date": date, "end_row": end_rows})
        holding = Holding.of(table, self._samples.options.label_lag, end_rows)
        outcome = pd.Series(self._samples.labels[end_rows])
        if "forward_return" in table.columns:
            frame["forward_return"] = holding.forward_returns(end_rows)
            if frame["forward_return"].notna().any():
                outcome = frame["forward_return"]
        return _Truth(frame, CrossSections(frame["date"]).rank(outcome), holding)
