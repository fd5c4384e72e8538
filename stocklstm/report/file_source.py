"""Get out-of-sample predictions from a file of scores, with the baselines' beside them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import SideOptions
from stocklstm.data.convert.side_files.reader import SideReader
from stocklstm.data.outcomes import LabelFacts, as_frame, outcomes
from stocklstm.data.overview import data_facts
from stocklstm.data.table import Table
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.evaluation.forecasters import Model
from stocklstm.report.kept_baselines import baselines_for
from stocklstm.report.predictions import Predictions, with_truth
from stocklstm.report.score_files import read_scores

# Baselines are fitted only if more periods than this, besides the two purges, come before the first score.
_LEAST_HISTORY = 12


def of_file(file: SideOptions, settings: Settings) -> Predictions:
    """The baselines learn from the data before the file's first date."""
    path = Path(file.path).expanduser()
    if settings.data.path is None:
        raise UserError(f"{path}: a file of predictions needs the data that it predicts. Add --data.path=FILE.")
    label = LabelFacts.in_file(path)
    is_horizon_given = settings.is_given("data.horizon") or settings.is_given("data.label")
    settings = _with_defaults_for_scores(settings, label, is_horizon_given)
    samples = Samples(replace(settings.data.with_absolute_paths(), split="none"))
    require_same_period(path, label, samples.table)
    scores = read_scores(scores_reader(file, settings), samples.table, samples.all_end_rows(labelled=True))
    end_rows = scores.by_end_row.index.to_numpy()
    frame = as_frame(table for _, table in outcomes(samples, end_rows))
    frame = with_truth(frame.assign(score=scores.by_end_row["score"].to_numpy()), samples, end_rows)

    notes = [*scores.notes, *_notes_on_label(label, samples, is_horizon_given)]
    if not scores.has_periods:
        notes.insert(
            0, "These scores come from a file, so nothing here can show that they were made without look-ahead."
        )
    if scores.unmatched:
        in_file = scores.unmatched + len(end_rows)
        notes.append(
            f"{scores.unmatched:,} of its {in_file:,} scores are left out: they have no label, or fail a filter."
        )
    if label is None and not is_horizon_given and _has_other_returns(scores.by_end_row, frame):
        raise UserError(
            f"{path}: its forward_return is not the data's over {samples.table.period.count(samples.table.span)}. "
            "Give the model's --data.horizon and --data.label_lag. The Parquet of `predict` holds both."
        )

    training = _split_before(end_rows, samples)
    if training is None:
        notes.append("The data has too few dates before the first score for a baseline to learn from.")
    samples = training or Samples(replace(samples.options, scaling="none"))
    forecasts = baselines_for(samples, end_rows, training)
    return Predictions(
        frame=frame.assign(**forecasts.columns),
        baseline_samples=forecasts.samples,
        samples=samples,
        settings=settings,
        model=Model.named(path.stem),
        facts=data_facts(samples),
        notes=notes,
    )


def scores_reader(file: SideOptions, settings: Settings) -> SideReader:
    """Of the data's options, only the exchange's time zone holds for scores too."""
    return SideReader(file, ReadingOptions(timezone=settings.data.timezone))


def require_same_period(path: Path, label: LabelFacts | None, table: Table) -> None:
    """A month's row may be dated by its first day, so matching it to a daily one could let the future in."""
    if label and label.period != table.period.name:
        raise UserError(
            f"{path}: its rows are {label.period}s, and those of {table.source} are {table.period.name}s. To judge it "
            "anyway, give a CSV of id, date and score, with each score on the last day that it used."
        )


def _with_defaults_for_scores(settings: Settings, label: LabelFacts | None, is_horizon_given: bool) -> Settings:
    defaults: dict[str, object] = {"data.look_back": 1}  # so that a young stock's scores count too
    if label:
        defaults["data.label_lag"] = label.label_lag
    if label and not is_horizon_given:
        defaults |= {"data.horizon": label.horizon, "data.label": label.column}
    if label and label.column and not is_horizon_given:
        defaults["data.target"] = label.target  # a feature file's label may be a number
    return settings.with_values({key: value for key, value in defaults.items() if not settings.is_given(key)})


def _notes_on_label(label: LabelFacts | None, samples: Samples, is_horizon_given: bool) -> list[str]:
    table = samples.table
    count = table.period.count
    judged = f"They are judged over {count(table.span)}, from {count(samples.options.label_lag)} later"
    if label is None and not is_horizon_given:
        return [
            f"The file does not say what its scores forecast. {judged}; --data.horizon and --data.label_lag set that."
        ]
    if label and (label.horizon, label.label_lag) != (table.horizon, samples.options.label_lag):
        return [f"The scores were made for a horizon of {label.horizon} and a lag of {label.label_lag}. {judged}."]
    return []


def _has_other_returns(theirs: pd.DataFrame, ours: pd.DataFrame) -> bool:
    """A CSV from `predict` cannot hold its horizon, but its returns show whether ours is the same."""
    if "forward_return" not in theirs or "forward_return" not in ours:
        return False
    differences = np.abs(theirs["forward_return"].to_numpy() - ours["forward_return"].to_numpy())
    return bool(np.mean(differences > 1e-4) > 0.5)


def _split_before(end_rows: np.ndarray, samples: Samples) -> Samples | None:
    """The data, split so that its test period starts with these windows. None if too few dates come before them."""
    table = samples.table
    first_day = int(table.index["day"][end_rows].min())
    purge = samples.options.label_lag + table.horizon
    if first_day <= 2 * purge + _LEAST_HISTORY:
        return None
    val_start = str(table.calendar[first_day * 5 // 6])
    test_start = str(table.calendar[first_day])
    return Samples(replace(samples.options, split="date", val_start=val_start, test_start=test_start))
