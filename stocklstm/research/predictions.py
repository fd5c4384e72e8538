"""Out-of-sample predictions, from a run, a walk-forward or a file."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from stocklstm import console
from stocklstm.config.options import FORMER_VALUES, NETWORKS
from stocklstm.config.parser import Config
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import data_facts
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.research.contest import Contest
from stocklstm.research.forecasters import MODEL, TREES, Forecaster, baseline_forecasts
from stocklstm.research.out_of_sample import out_of_sample, tested, with_truth
from stocklstm.research.score_files import read_scores
from stocklstm.run_store.checkpoints import StoredCheckpoint, find_checkpoint
from stocklstm.run_store.folds import TEST_PREDICTIONS, Fold
from stocklstm.run_store.run import Run
from stocklstm.storage import atomic_file
from stocklstm.training.assembly import load_data
from stocklstm.training.evaluate import load_trained_data
from stocklstm.training.inheritance import saved_options
from stocklstm.training.predict import outcomes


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


def of_run(run: Run, args: list[str], start: str | None, baselines: bool = True) -> Predictions:
    if run.summary["status"] != "finished":
        console.warn(f"{run.folder} has not finished; this is its best checkpoint so far.")
    with tested(run, args_for(run, args), start) as test:
        data = test.trained.data
        facts = run.summary["data"]
        test.notes.extend(
            f"The import of these weights assumed this. {text}" for text in run.summary.get("assumed", [])[-1:]
        )
        if data.samples.is_new_data:
            facts = data_facts(data.samples) | {key: facts[key] for key in ("split", "labels", "class_shares")}
        return Predictions(test.frame(baselines), data.samples, _model(run), facts, data.scoring, test.notes, [run])


def of_walk_forward(folds: list[Fold], args: list[str]) -> Predictions:
    """The seeds' average."""
    runs = [run for fold in folds for run in fold.runs.values()]
    config = Config([word for word in args if not word.startswith("--model.network")], "predict")
    samples = load_trained_data(config, _checkpoint(runs[0])).samples
    if samples.is_new_data:
        cause = "not the data that the walk-forward was trained on"
        raise UserError(
            f"{samples.options.file_names}: {cause}. Give that with --data.path; `stocklstm predict` takes any."
        )
    frames = {
        seed: pd.concat([fold_predictions(fold.runs[seed], args) for fold in folds], ignore_index=True)
        for seed in folds[0].runs
    }
    first = next(iter(frames.values()))
    by_seed = {seed: frame.filter(regex=r"^(p_\d+|score)$") for seed, frame in frames.items()}
    joined = first.assign(**pd.DataFrame(sum(by_seed.values()) / len(by_seed)))
    scoring = runs[-1].summary["settings"].get("scoring", FORMER_VALUES["data.scoring"])
    return Predictions(joined, samples, _model(runs[0]), runs[0].summary["data"], scoring, [], runs, folds, by_seed)


def fold_predictions(run: Run, args: list[str]) -> pd.DataFrame:
    """A fold's, which are kept in its folder. Those of an older release lack a baseline, and are made again."""
    path = run.folder / TEST_PREDICTIONS
    if not path.exists() or TREES.key not in pq.read_schema(path).names:
        with console.muted(keep_progress=True):
            frame = out_of_sample(run, [*args_for(run, args), "--trainer.precision=32-true"])[0]
        with atomic_file(path) as file:
            frame.to_parquet(file, index=False)
    return pd.read_parquet(path)


def of_file(path: Path, args: list[str]) -> Predictions:
    """The baselines learn from the data before the file's first date."""
    config = Config(["--data.look_back=1", *args], "predict")  # so that a young stock's scores count too
    if config["data.path"] is None:
        raise UserError(f"{path}: a file of predictions needs the data that it predicts. Add --data.path=FILE.")
    config["data.split"] = "none"
    samples = load_data(config).samples
    table, candidates = samples.table, samples.all_end_rows(labelled=True)
    scores, total = read_scores(path, table, candidates)
    end_rows, first = scores.index.to_numpy(), int(table.index["day"][scores.index].min())
    notes = ["These scores come from a file, so nothing here can show that they were made without look-ahead."]
    if total > len(scores):
        notes.append(
            f"{total - len(scores):,} of its {total:,} scores are left out: they have no labelled sample in the data."
        )
    config["data.split"] = "date"
    config["data.val_start"], config["data.test_start"] = (str(table.calendar[day]) for day in (first * 5 // 6, first))
    has_history = first > 2 * (config["data.label_lag"] + table.horizon) + 12
    data = load_data(config) if has_history else StockDataModule(**samples.options.as_dict() | {"scaling": "none"})
    if not has_history:
        notes.append("The data has too few dates before the first score for a baseline to learn from.")
    frame = pd.concat(
        [each.to_pandas(date_as_object=False) for _, each in outcomes(data.load(), end_rows)], ignore_index=True
    )
    frame = with_truth(frame.assign(score=scores.to_numpy()), samples, end_rows)
    frame = frame.assign(**baseline_forecasts(Contest(data, end_rows, data if has_history else None)))
    return Predictions(frame, data.samples, replace(MODEL, name=path.stem), data_facts(data.samples), None, notes)


def args_for(run: Run, args: list[str]) -> list[str]:
    """Of several classes that the user has named, a run gets only its own."""
    own = f"--model.network={_network(run)}"
    return [word for word in args if word == own or not word.startswith("--model.network=")]


def _checkpoint(run: Run) -> StoredCheckpoint:
    return find_checkpoint(str(run.folder), run.folder, lambda: None)


def _network(run: Run) -> str:
    return saved_options(_checkpoint(run))["model.network"]


def _model(run: Run) -> Forecaster:
    network = _network(run)
    return replace(MODEL, name=NETWORKS.get(network) or network.replace(":", ".").rpartition(".")[2])
