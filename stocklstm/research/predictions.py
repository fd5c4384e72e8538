"""Out-of-sample predictions, from a run, a walk-forward or a file."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from stocklstm import console
from stocklstm.config.options import NETWORKS
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import data_facts
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.research.contest import Contest
from stocklstm.research.forecasters import MODEL, TREES, Forecaster, baseline_forecasts
from stocklstm.research.out_of_sample import out_of_sample, tested, with_truth
from stocklstm.research.score_files import read_scores
from stocklstm.run_store.checkpoints import best_of
from stocklstm.run_store.folds import TEST_PREDICTIONS, Fold
from stocklstm.run_store.run import Run
from stocklstm.storage import atomic_file
from stocklstm.training.assembly import load_data
from stocklstm.training.scoring import outcomes
from stocklstm.training.trained import load_trained_data


@dataclass(frozen=True)
class Predictions:
    frame: pd.DataFrame  # as `evaluate_predictions` takes it
    samples: Samples
    model: Forecaster
    facts: dict[str, Any]  # the `data` of a run's summary
    scoring: str | None = None
    notes: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    folds: list[Fold] = field(default_factory=list)
    by_seed: dict[int, pd.DataFrame] = field(default_factory=dict)  # the model's columns, row by row as in `frame`


def of_run(run: Run, settings: Settings, start: str | None, baselines: bool = True) -> Predictions:
    if run.summary["status"] != "finished":
        console.warn(f"{run.folder} has not finished; this is its best checkpoint so far.")
    with tested(run, settings, start) as test:
        data = test.trained.data
        facts = run.summary["data"]
        test.notes.extend(
            f"The import of these weights assumed this. {text}" for text in run.summary.get("assumed", [])[-1:]
        )
        if data.samples.is_new_data:
            facts = data_facts(data.samples) | {key: facts[key] for key in ("split", "labels", "class_shares")}
        return Predictions(test.frame(baselines), data.samples, _model(run), facts, data.scoring, test.notes, [run])


def of_walk_forward(folds: list[Fold], settings: Settings) -> Predictions:
    """The seeds' average."""
    runs = [run for fold in folds for run in fold.runs.values()]
    samples = load_trained_data(settings, best_of(runs[0])).samples
    if samples.is_new_data:
        cause = "not the data that the walk-forward was trained on"
        raise UserError(
            f"{samples.options.file_names}: {cause}. Give that with --data.path; `stocklstm predict` takes any."
        )
    frames = {
        seed: pd.concat([fold_predictions(fold.runs[seed], settings) for fold in folds], ignore_index=True)
        for seed in folds[0].runs
    }
    first = next(iter(frames.values()))
    by_seed = {seed: frame.filter(regex=r"^(p_\d+|score)$") for seed, frame in frames.items()}
    joined = first.assign(**pd.DataFrame(sum(by_seed.values()) / len(by_seed)))
    scoring = runs[-1].summary["settings"]["scoring"]
    return Predictions(joined, samples, _model(runs[0]), runs[0].summary["data"], scoring, [], runs, folds, by_seed)


def fold_predictions(run: Run, settings: Settings) -> pd.DataFrame:
    """A fold's, which are kept in its folder. Those of an older release lack a baseline, and are made again."""
    path = run.folder / TEST_PREDICTIONS
    if not path.exists() or TREES.key not in pq.read_schema(path).names:
        with console.muted(keep_progress=True):
            frame = out_of_sample(run, settings.without(["trainer.precision"]))[0]
        with atomic_file(path) as file:
            frame.to_parquet(file, index=False)
    return pd.read_parquet(path)


def of_file(path: Path, settings: Settings) -> Predictions:
    """The baselines learn from the data before the file's first date."""
    if not settings.is_given("data.look_back"):  # so that a young stock's scores count too
        settings = settings.with_values({"data.look_back": 1})
    if settings.data.path is None:
        raise UserError(f"{path}: a file of predictions needs the data that it predicts. Add --data.path=FILE.")
    samples = load_data(settings.with_values({"data.split": "none"})).samples
    table, candidates = samples.table, samples.all_end_rows(labelled=True)
    scores, total = read_scores(path, table, candidates)
    end_rows, first = scores.index.to_numpy(), int(table.index["day"][scores.index].min())
    notes = ["These scores come from a file, so nothing here can show that they were made without look-ahead."]
    if total > len(scores):
        notes.append(
            f"{total - len(scores):,} of its {total:,} scores are left out: they have no labelled sample in the data."
        )
    has_history = first > 2 * (settings.data.label_lag + table.horizon) + 12
    if has_history:
        split = {
            "data.split": "date",
            "data.val_start": str(table.calendar[first * 5 // 6]),
            "data.test_start": str(table.calendar[first]),
        }
        data = load_data(settings.with_values(split))
    else:
        data = StockDataModule(**samples.options.as_dict() | {"scaling": "none"})
        notes.append("The data has too few dates before the first score for a baseline to learn from.")
    frame = pd.concat(
        [each.to_pandas(date_as_object=False) for _, each in outcomes(data.load(), end_rows)], ignore_index=True
    )
    frame = with_truth(frame.assign(score=scores.to_numpy()), samples, end_rows)
    frame = frame.assign(**baseline_forecasts(Contest(data, end_rows, data if has_history else None)))
    return Predictions(frame, data.samples, replace(MODEL, name=path.stem), data_facts(data.samples), None, notes)


def _model(run: Run) -> Forecaster:
    network = best_of(run).options["model.network"]
    return replace(MODEL, name=NETWORKS.get(network) or network.replace(":", ".").rpartition(".")[2])
