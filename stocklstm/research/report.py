"""`stocklstm report`: evaluate a run's best checkpoint on its test period."""

from pathlib import Path

import pandas as pd

from stocklstm import console
from stocklstm.data.module import StockDataModule
from stocklstm.errors import UserError
from stocklstm.research.evaluation import evaluate_predictions
from stocklstm.research.forecasters import BASELINES
from stocklstm.research.holdings import Holding
from stocklstm.research.page import write_report
from stocklstm.run_store.run import Run, find_run
from stocklstm.training.predict import as_frame, ensemble, scored_tables


def report(path: Path, args: list[str]) -> None:
    """`args` may say where the data has moved, and which device to use."""
    run = find_run(path)
    if (run.folder / "study.json").exists():
        fix = "Give a run inside it."
        raise UserError(f"{run.folder}: this is a sweep or a walk-forward, which writes its own results. {fix}")
    summary = run.summary
    if not summary["data"]["labels"]["test"]:
        fix = "Train with --data.split=date."
        raise UserError(f"{run.folder}: it was trained with no split, so it has no test period. {fix}")
    if summary["status"] != "finished":
        console.warn(f"{run.folder} has not finished; this is its best checkpoint so far.")
    frame, data = out_of_sample(run, args)
    evaluation = evaluate_predictions(frame, Holding(data.samples.table, data.options.label_lag))
    evaluation.method["scoring"] = data.scoring
    title = "/".join(run.folder.resolve().parts[-2:])
    config = (run.folder / "config.yaml").read_text(encoding="utf-8")
    write_report(run.folder, title, evaluation, [run], data.samples.table.period, config)


def out_of_sample(run: Run, args: list[str]) -> tuple[pd.DataFrame, StockDataModule]:
    """The test samples with the model's and the baselines' forecasts, and the data that they are from."""
    with ensemble(args, [str(run.folder)]) as (trained,):
        samples, fitted = trained.data.samples, trained.saved.fitted
        if samples.is_new_data or samples.dates != fitted.dates:
            cause = f"not the data and dates that {run.folder} was trained on (fingerprint {fitted.fingerprint})"
            fix = "Give that file with --data.path; `stocklstm test` scores any other."
            raise UserError(f"{samples.table.source}: {cause}. {fix}")
        if samples.test_was_seen:
            raise UserError(
                f"{run.folder}: it began from weights that saw data up to {fitted.seen_until}, so its test "
                "period, from "
                f"{fitted.dates['test_start']}, is not out of sample. Train again with a later --data.test_start."
            )
        end_rows = samples.end_rows("test")
        frame = as_frame(scored_tables([trained], end_rows))
        console.say("Fitting the baselines.")
        frame["class"], frame["end_row"] = samples.labels[end_rows], end_rows
        for baseline in BASELINES:
            frame = frame.assign(**baseline.forecast(trained.data, end_rows))
        return frame, trained.data
