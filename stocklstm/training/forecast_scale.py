"""Choose the optimiser's scale of a forecast on a run's validation period, and keep it in the run's folder.

`report` and `predict` then trade alike, and the morning's orders need none of that history.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.common.storage import read_bytes, read_json, short_hash, stamp, write_json
from stocklstm.config.commands import PositionOptions
from stocklstm.config.options.data import DOUBTS
from stocklstm.config.options.model import trained_for_cost_bps
from stocklstm.config.settings import Settings
from stocklstm.data.windows.samples import Samples
from stocklstm.data.windows.splits import VAL
from stocklstm.evaluation.portfolios import best_scale
from stocklstm.runs.checkpoints import StoredCheckpoint
from stocklstm.trading.cross_sections import CrossSections
from stocklstm.trading.funds import planned_cost_bps
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market
from stocklstm.training import inheritance

KEPT_SCALES = "forecast_scales.json"
_HISTORY = np.timedelta64(365, "D")  # that another file must have before validation

Scales = dict[str, float | None]  # by forecaster's key. None where validation has too few dates.


def scale_of_model(settings: Settings, members: Sequence[StoredCheckpoint], options: PositionOptions) -> float | None:
    """Return the scale for the mean score of these checkpoints, or None if their validation period is not at hand."""

    def scores(samples: Samples, end_rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"score": _mean_score(settings, members, samples, end_rows)}

    weights = [hashlib.sha256(read_bytes(each.path)).hexdigest() for each in members]
    return chosen_scales(settings, members[0], options, weights, scores).get("score")


def chosen_scales(
    settings: Settings,
    saved: StoredCheckpoint,
    options: PositionOptions,
    made_from: object,
    scores: Callable[[Samples, np.ndarray], dict[str, np.ndarray]],
) -> Scales:
    """Return the scale of each of `scores`, which forecasts validation's windows. `made_from` tells them from others.

    Of the options only the cost and --long_only count, so a fund that grows keeps its scale.
    """
    cost_bps = planned_cost_bps(options, trained_for_cost_bps(saved.options))
    key = short_hash([made_from, cost_bps, options.is_long_only, _hash_of_optimiser()])
    path = saved.path.parent.parent / KEPT_SCALES
    inputs.continue_in(path)  # it is read, and then written with one more entry
    kept = {}
    with suppress(UserError, KeyError):
        kept = read_json(path, "scales")["scales"]
    if key in kept:
        return dict(kept[key])
    samples = samples_of_training(settings, saved)
    if samples is None:
        return {}

    console.say("Choosing the optimiser's scale on the validation period.")
    end_rows = validation_rows(samples)
    table = samples.table
    frame = pd.DataFrame({"date": table.calendar[table.index["day"][end_rows]], "end_row": end_rows})
    sections = CrossSections(frame["date"])
    market = Market.of(table, end_rows, samples.options.price_limits).before(samples.split.test_start)
    has_delay = samples.options.label_lag or table.period.name == "day"  # as in the figures that lead a report
    holding = Holding(market, max(samples.options.label_lag, int(has_delay)))
    scales = {
        name: best_scale(frame, sections.rank(score), holding, options.is_long_only, cost_bps)
        for name, score in scores(samples, end_rows).items()
    }
    if (path.parent / "summary.json").exists():  # a checkpoint may have been taken out of its run
        with suppress(UserError):  # in a read-only folder, it is chosen anew each time
            write_json(path, stamp("scales") | {"scales": kept | {key: scales}})
    return scales


def samples_of_training(settings: Settings, saved: StoredCheckpoint) -> Samples | None:
    """Return the samples with the run's split, or None if it had no validation or no file holds that period.

    They are of the given file, which may have grown since training, or else of the one that was trained on.
    """
    fitted = saved.fitted
    val_start = fitted.dates["val_start"]
    if not val_start:
        return None
    dates = fitted.dates | {"test_start": fitted.dates["test_start"] or str(np.datetime64(fitted.seen_until) + 1)}
    given = inheritance.for_scoring(settings, saved, needs_model=False).data.with_absolute_paths()
    for path in dict.fromkeys([given.path, saved.data["options"]["path"]]):
        with suppress(UserError), console.muted(keep_progress=True):
            # The command has judged the doubts about the file that it scores.
            changes: dict[str, Any] = {**dates, "path": path, "split": "date", "accept": [*DOUBTS]}
            samples = Samples(replace(given, **changes), fitted)
            has_history = not samples.is_new_data or _begins_early_enough(samples, saved, val_start)
            if has_history and samples.counts["val"]:
                return samples
    return None


def validation_rows(samples: Samples) -> np.ndarray:
    """Return the end rows of all windows on validation's dates."""
    return samples.with_unlabelled(np.flatnonzero(samples.status == VAL))


def _begins_early_enough(samples: Samples, saved: StoredCheckpoint, val_start: str) -> bool:
    first_date = samples.table.calendar[0]
    is_same_start = samples.options.path == saved.data["options"]["path"] and samples.counts["train"] > 0
    return bool(is_same_start or first_date <= np.datetime64(val_start) - _HISTORY)


def _mean_score(
    settings: Settings, members: Sequence[StoredCheckpoint], samples: Samples, end_rows: np.ndarray
) -> np.ndarray:
    from stocklstm.training.trained import score_windows  # it loads torch

    first, *others = members
    frame, _ = score_windows(settings, first.path, samples, end_rows)
    scores = [frame["score"].to_numpy()]
    for saved in others:
        own = samples_of_training(settings, saved)
        if own:
            theirs, _ = score_windows(settings, saved.path, own, validation_rows(own))
            scores.append(frame[["id", "date"]].merge(theirs, how="left")["score"].to_numpy())
    return np.nanmean(scores, axis=0)


@cache
def _hash_of_optimiser() -> str:
    folder = Path(__file__).parents[1]
    return short_hash(
        [(folder / name).read_text(encoding="utf-8") for name in ("trading/optimiser.py", "ingest/risk_model.py")]
    )
