"""`stocklstm walk-forward`: refit period by period, and judge the joined out-of-sample predictions."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd

from stocklstm import console
from stocklstm.data.options import DataOptions
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.samples import Samples
from stocklstm.data.table import Table
from stocklstm.errors import UserError, require_at_least
from stocklstm.research.evaluation import Evaluation, evaluate_predictions
from stocklstm.research.page import write_report
from stocklstm.research.report import out_of_sample
from stocklstm.research.study import open_study
from stocklstm.storage import atomic_file
from stocklstm.training.assembly import make_data
from stocklstm.training.config import Config
from stocklstm.training.run import Run

Fold = dict[str, str]


@dataclass(frozen=True)
class WalkForwardOptions:
    """The folds. The first tests from data.test_start (default: 60% into the dates), and validates from data.val_start.

    Args:
        folds: Test periods of equal length, each with a model of its own.
        window: Train on all earlier days, or on as many as the first fold has.
        seeds: Train each fold once for each. Default: seed_everything alone.
    """

    folds: int = 4
    window: Literal["expanding", "rolling"] = "expanding"
    seeds: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_at_least(1, "", folds=self.folds)


def walk_forward(config: Config) -> None:
    options, samples = config.options(WalkForwardOptions), make_data(config).samples
    table, seeds = samples.table, list(dict.fromkeys(options.seeds)) or [int(config["seed_everything"])]
    folds = plan_folds(table, samples.options, options)
    for fold in reversed(folds):  # fail before the first fit; the first fold is then the one shown
        samples = Samples(replace(samples.options, **fold))  # type: ignore[arg-type]
        if not samples.counts["test"] and samples.counts["val"]:
            raise UserError(
                f"{table.source}: the fold from {fold['test_start']} has no labelled sample. Lower --folds."
            )
        samples.require_for_training()
    show_data(samples, data_facts(samples))

    with open_study(config, samples, {"the folds": folds}) as study:
        runs, rows = [], []
        by_seed: dict[int, list[pd.DataFrame]] = {seed: [] for seed in seeds}
        for number, fold in enumerate(folds):
            for seed in seeds:
                overrides = {f"data.{key}": date for key, date in fold.items()} | {"seed_everything": seed}
                runs.append(study.train(f"fold_{number}_seed_{seed}", overrides))
                by_seed[seed].append(_predictions(runs[-1]))
                loss = runs[-1].summary["best"]["val_loss"]
                rows.append({"fold": number, "seed": seed, **fold, "val_loss": np.nan if loss is None else loss})
                period = f"test {fold['test_start']} to {fold['test_end']}"
                outcome = "no validation" if loss is None else f"val_loss {loss:.4f}"
                console.say(console.labelled(f"Fold {number}", f"seed {seed}: {period}, {outcome}"))
        frames = {seed: pd.concat(parts, ignore_index=True) for seed, parts in by_seed.items()}
        forecasts = [*(f"p_{i}" for i in range(len(table.classes))), "score"]
        joined = frames[seeds[0]].assign(
            **{name: np.mean([frame[name] for frame in frames.values()], axis=0) for name in forecasts}
        )
        with atomic_file(study.folder / "predictions.parquet") as file:
            joined.to_parquet(file, index=False)
        evaluation = evaluate_predictions(joined, table.classes, table.horizon)
        scoring = runs[-1].summary["settings"].get("scoring", "exact")
        evaluation.method |= {"label_lag": samples.options.label_lag, "scoring": scoring}
        by_seed_judged = {
            seed: evaluate_predictions(frame, table.classes, table.horizon) if len(seeds) > 1 else evaluation
            for seed, frame in frames.items()
        }
        evaluation.tables |= {"folds": pd.DataFrame(rows), "seeds": _spread(by_seed_judged)}
        write_report(study.folder, study.folder.name, evaluation, runs, config.as_yaml())


def plan_folds(table: Table, data: DataOptions, options: WalkForwardOptions) -> list[Fold]:
    """Each fold's split dates. Purging is the data module's, as in any run."""
    if data.split == "none" or not table.dates:
        raise UserError(f"{table.source}: walk-forward needs dates. Set --data.split=date, and --data.date_column.")
    first = table.day_from(data.train_start) if data.train_start else 0
    stop = table.day_after(data.test_end) if data.test_end else len(table.dates)
    test = table.day_from(data.test_start) if data.test_start else first + int(0.6 * (stop - first))
    val = table.day_from(data.val_start) if data.val_start else test - (test - first) // 6
    if not first < val < test <= stop - options.folds:
        span = f"The file runs from {table.dates[0]} to {table.dates[-1]}"
        raise UserError(
            f"{table.source}: no room for {options.folds} folds. {span}; set --data.val_start and --data.test_start."
        )
    return [
        {
            "train_start": table.dates[first + (start - test if options.window == "rolling" else 0)],
            "val_start": table.dates[val + start - test],
            "test_start": table.dates[start],
            "test_end": table.dates[end - 1],
        }
        for start, end in pairwise(test + (stop - test) * i // options.folds for i in range(options.folds + 1))
    ]


def _predictions(run: Run) -> pd.DataFrame:
    path = run.folder / "test_predictions.parquet"
    if not path.exists():
        with console.muted(keep_progress=True):
            frame = out_of_sample(run, [f"--config={run.folder / 'config.yaml'}", "--trainer.precision=32-true"])[0]
        with atomic_file(path) as file:
            frame.to_parquet(file, index=False)
    return pd.read_parquet(path)


def _spread(by_seed: dict[int, Evaluation]) -> pd.DataFrame:
    def measures(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
        wanted = {"forecasts": ("log_loss", "mcc"), "ic": ("rank_ic",), "portfolios": ("annual_return", "sharpe")}
        return {
            column: tables[name][column][0] for name, columns in wanted.items() if name in tables for column in columns
        }

    each = pd.DataFrame({str(seed): measures(judged.tables) for seed, judged in by_seed.items()}).T
    summary = each.agg(["mean", "std"]).rename({"std": "standard deviation"})
    return pd.concat([each, summary] if len(each) > 1 else [each]).rename_axis("seed").reset_index()
