"""`stocklstm walk-forward`: refit period by period, and judge the joined out-of-sample predictions."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from stocklstm import console
from stocklstm.config.commands import JobOptions, WalkForwardOptions
from stocklstm.config.options import FORMER_VALUES, DataOptions
from stocklstm.config.parser import Config
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.table import Table
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.research.evaluation import Evaluation, evaluate_predictions
from stocklstm.research.holdings import Holding
from stocklstm.research.jobs import results_of
from stocklstm.research.page import write_report
from stocklstm.research.report import out_of_sample
from stocklstm.research.study import Study, load_study_data, open_study
from stocklstm.run_store.run import Run
from stocklstm.storage import atomic_file
from stocklstm.training.arguments import arguments

Fold = dict[str, str]
_PREDICTIONS = "test_predictions.parquet"


def walk_forward(config: Config) -> None:
    options, samples = config.section(WalkForwardOptions), load_study_data(config)
    table, seeds = samples.table, list(dict.fromkeys(options.seeds)) or [int(config["seed_everything"])]
    folds = plan_folds(table, samples.options, options)
    for fold in reversed(folds):  # check all folds before training; in reverse, so that the first is shown below
        samples = Samples(replace(samples.options, **fold))  # type: ignore[arg-type]
        if not samples.counts["test"] and samples.counts["val"]:
            fix = "Lower --folds."
            raise UserError(f"{table.source}: the fold from {fold['test_start']} has no labelled sample. {fix}")
        samples.require_for_training()
    show_data(samples, data_facts(samples))

    with open_study(config, samples, {"the folds": folds}) as study:
        done, rows = _run_folds(study, folds, seeds, options)
        runs = list(done.values())
        paths = {seed: [done[n, seed].folder / _PREDICTIONS for n in range(len(folds))] for seed in seeds}
        frames = {seed: pd.concat(map(pd.read_parquet, paths[seed]), ignore_index=True) for seed in seeds}
        forecasts = [*(f"p_{i}" for i in range(len(table.classes))), "score"]
        means = {name: np.mean([frame[name] for frame in frames.values()], axis=0) for name in forecasts}
        joined = frames[seeds[0]].assign(**means)
        with atomic_file(study.folder / "predictions.parquet") as file:
            joined.drop(columns="end_row").to_parquet(file, index=False)
        judge = partial(evaluate_predictions, holding=Holding(table, samples.options.label_lag))
        evaluation = judge(joined)
        scoring = runs[-1].summary["settings"].get("scoring", FORMER_VALUES["data.scoring"])
        evaluation.method["scoring"] = scoring
        by_seed_judged = {seed: judge(frame) if len(seeds) > 1 else evaluation for seed, frame in frames.items()}
        evaluation.tables |= {"folds": pd.DataFrame(rows), "seeds": _spread(by_seed_judged)}
        write_report(study.folder, study.folder.name, evaluation, runs, table.period, config.as_yaml())


def plan_folds(table: Table, data: DataOptions, options: WalkForwardOptions) -> list[Fold]:
    """Each fold's split dates. The data module purges between them, as in any run."""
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


def _run_folds(
    study: Study, folds: list[Fold], seeds: list[int], options: JobOptions
) -> tuple[dict[tuple[int, int], Run], list[dict[str, Any]]]:
    """The runs by fold and seed, and a row on each. Both are in that order, whichever finished first."""
    places, runs, rows = list(product(range(len(folds)), seeds)), {}, {}
    tasks = (partial(_run_fold, study, number, folds[number], seed) for number, seed in places)
    with closing(results_of(tasks, options, study.folder)) as results:
        for number, seed, run in results:
            fold, loss = folds[number], run.summary["best"]["val_loss"]
            runs[number, seed] = run
            rows[number, seed] = {"fold": number, "seed": seed, **fold, "val_loss": np.nan if loss is None else loss}
            period = f"test {fold['test_start']} to {fold['test_end']}"
            outcome = "no validation" if loss is None else f"val_loss {loss:.4f}"
            console.item(f"Fold {number}", f"seed {seed}: {period}, {outcome}")
    return {place: runs[place] for place in places}, [rows[place] for place in places]


def _run_fold(study: Study, number: int, fold: Fold, seed: int) -> tuple[int, int, Run]:
    """Train, or continue, and store the test period's predictions in the run's folder."""
    overrides = {f"data.{key}": date for key, date in fold.items()} | {"seed_everything": seed}
    run = study.train(f"fold_{number}_seed_{seed}", overrides)
    path = run.folder / _PREDICTIONS
    if not path.exists() or "end_row" not in pq.read_schema(path).names:  # without it, its baselines are outdated
        with console.muted(keep_progress=True):
            frame = out_of_sample(run, [*arguments(study.base_config, overrides), "--trainer.precision=32-true"])[0]
        with atomic_file(path) as file:
            frame.to_parquet(file, index=False)
    return number, seed, run


def _spread(by_seed: dict[int, Evaluation]) -> pd.DataFrame:
    def measures(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
        wanted = {"forecasts": ("log_loss", "mcc"), "ic": ("rank_ic",), "portfolios": ("annual_return", "sharpe")}
        return {column: tables[name][column][0] for name in wanted if name in tables for column in wanted[name]}

    each = pd.DataFrame({str(seed): measures(judged.tables) for seed, judged in by_seed.items()}).T
    summary = each.agg(["mean", "std"]).rename({"std": "standard deviation"})
    return pd.concat([each, summary] if len(each) > 1 else [each]).rename_axis("seed").reset_index()
