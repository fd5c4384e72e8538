"""Score windows with one checkpoint or several, a group of stocks at a time."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch

from stocklstm import console
from stocklstm.config.commands import PredictOptions
from stocklstm.config.options import iso_date
from stocklstm.config.parser import Config
from stocklstm.data.read.sources import find_sources
from stocklstm.data.table import NO_LABEL
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.hardware.machine import compute_settings
from stocklstm.run_store.checkpoints import StoredCheckpoint
from stocklstm.run_store.folds import Fold, is_study, stored_folds
from stocklstm.spreadsheets import escape_formulas
from stocklstm.storage import atomic_file
from stocklstm.training.arguments import Overrides, arguments, with_data
from stocklstm.training.evaluate import Trained, load_trained
from stocklstm.training.failures import explained_failures
from stocklstm.training.log_filters import quiet_libraries

CheckpointPath = str | os.PathLike


def predict(
    checkpoint: CheckpointPath | Sequence[CheckpointPath],
    data: str | os.PathLike | pd.DataFrame | None = None,
    *,
    start: object = None,
    end: object = None,
    overrides: Overrides = None,
) -> pd.DataFrame:
    """Return a row for each window: id, date, class probabilities, score, and the outcome where it is known.

    Args:
        checkpoint: A run, a run folder or a .ckpt file; a list of them, which are averaged; or a walk-forward.
        data: A file, folder, glob or DataFrame. Default: the data that it was trained on.
        start: The first date to score.
        end: The last date to score.
        overrides: Other options, as for `fit`.
    """
    paths = [checkpoint] if isinstance(checkpoint, str | os.PathLike) else checkpoint
    args = with_data(arguments(None, overrides), data)
    return as_frame(_predictions(args, [os.fspath(path) for path in paths], start, end, lambda members: None))


def write_predictions(args: list[str], ckpt_paths: Sequence[str | None]) -> None:
    config = Config(args, "predict")
    options = config.section(PredictOptions)
    if (config["data.test_start"] or config["data.val_start"]) and not options.start:
        console.say("Split dates do not limit `predict`; --start and --end do.")
    output = Path(options.output).expanduser()
    if output.suffix.lower() not in (".parquet", ".csv"):
        raise UserError(f"--output is {options.output!r}. Give a name that ends in .parquet or .csv.")
    used: list[StoredCheckpoint] = []

    def check(members: list[Trained]) -> None:
        used.extend(member.saved for member in members)
        source = members[0].data.samples.table.source
        if output.exists() and any(output.samefile(each.path) for each in find_sources(source)[0]):
            raise UserError(f"{output}: that is the input. Give another --output.")

    with ExitStack() as stack:
        writer, changed, rows = None, 0, 0
        for table in stack.enter_context(closing(_predictions(args, ckpt_paths, options.start, options.end, check))):
            if output.suffix.lower() == ".csv":
                table, cells = escape_formulas(table)
                changed += cells
            kind = pyarrow.csv.CSVWriter if output.suffix.lower() == ".csv" else pq.ParquetWriter
            writer = writer or stack.enter_context(kind(stack.enter_context(atomic_file(output)), table.schema))
            writer.write_table(table)
            rows += len(table)
    if changed:
        console.warn(f"{changed:,} cells start like a formula, so they got an apostrophe. Parquet would not add it.")
    classes = ", ".join(f"p_{i} for {value!r}" for i, value in enumerate(used[0].fitted.classes))
    columns = classes or f"score is the predicted {used[0].data['options']['target']}"
    console.say(f"{output}: {rows:,} predictions from {len(used)} checkpoint(s); {columns}.")


def _predictions(
    args: list[str],
    ckpt_paths: Sequence[str | None],
    start: object,
    end: object,
    check: Callable[[list[Trained]], None],
) -> Generator[pa.Table, None, None]:
    """`check` sees each set of checkpoints before it scores."""
    start, end = iso_date("start", start), iso_date("end", end)
    studies = [Path(path).expanduser() for path in ckpt_paths if path and is_study(Path(path).expanduser())]
    if studies and len(ckpt_paths) > 1:
        raise UserError(f"{studies[0]}: a walk-forward cannot be averaged with other checkpoints. Give it alone.")
    if studies:
        yield from _by_latest_fold(stored_folds(studies[0]), args, start, end, check)
        return
    with ensemble(args, ckpt_paths) as members:
        check(members)
        yield from scored_tables(members, _end_rows(members, start, end))


def _by_latest_fold(
    folds: list[Fold], args: list[str], start: str | None, end: str | None, check: Callable[[list[Trained]], None]
) -> Iterator[pa.Table]:
    """Each date is scored by the latest fold that had not seen it."""
    starts, scored = [fold.dates["test_start"] for fold in folds], 0
    if (start or "") < starts[0]:
        console.say(f"Every model has seen the dates before {starts[0]}, so those get no prediction.")
    for fold, first, stop in zip(folds, starts, [*starts[1:], "9999"], strict=True):
        if (start or "") >= stop or (end or "9999") < first:
            continue
        with ensemble(args, [str(run.folder) for run in fold.runs.values()]) as members:
            check(members)
            table, end_rows = members[0].data.samples.table, _end_rows(members, start, end)
            day = table.index["day"][end_rows]
            end_rows = end_rows[(day >= table.day_from(first)) & (day < table.day_from(stop))]
            scored += len(end_rows)
            yield from scored_tables(members, end_rows)
    if not scored:
        raise UserError(
            f"No window ends on or after {starts[0]}, the first date that a fold had not seen. Give later dates."
        )


@contextmanager
def ensemble(args: list[str], ckpt_paths: Sequence[str | None]) -> Iterator[list[Trained]]:
    """Load the checkpoints, in fp32 by default: in 16 bits, a window's score would depend on the rest of its batch."""
    configs = [Config(["--trainer.precision=32-true", *args], "predict") for _ in ckpt_paths]
    if not configs:
        raise UserError("No checkpoint was given. Give a run, a run folder or a .ckpt file.")
    with quiet_libraries(), compute_settings(configs[0].run.threads):
        members = []
        for config, path in zip(configs, ckpt_paths, strict=True):
            members.append(load_trained(config, path or config.run.ckpt_path))
            first, this = _target(members[0]), _target(members[-1])
            for key in (key for key in first if first[key] != this[key]):
                fix = "Score them apart."
                raise UserError(f"{path}: its {key} is {this[key]}, and the first checkpoint's is {first[key]}. {fix}")
        yield members


def scored_tables(members: list[Trained], end_rows: np.ndarray) -> Iterator[pa.Table]:
    with console.progress("Predicting", len(end_rows), " windows") as bar:
        for here, table in outcomes(members[0].data.samples, end_rows):
            predictions = np.mean([_outputs(member, here) for member in members], axis=0)
            for place, (name, column) in enumerate(members[0].model.task.columns(predictions).items(), start=2):
                table = table.add_column(place, name, pa.array(column))
            bar.update(len(here))
            yield table


def outcomes(samples: Samples, end_rows: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """For a group of stocks at a time: its end rows, and their id, date and what is known of the outcome."""
    table, lag = samples.table, samples.options.label_lag
    known = [name for name in ("forward_return", "market_cap") if name in table.columns]
    for rows, chunk in table.chunks(["id", "date", *known, *([table.label] if table.label and table.classes else [])]):
        here = end_rows[slice(*np.searchsorted(end_rows, [rows.start, rows.stop]))]
        if not len(here):
            continue
        # The label and the return are `lag` rows after the end row, since the trade comes that many days later.
        own, outcome = here - rows.start, here - rows.start + lag
        columns = {name: chunk[name].take(own) for name in ("id", "date")}
        if table.label and table.classes:
            columns["label"] = chunk[table.label].take(pa.array(outcome, mask=samples.labels[here] == NO_LABEL))
        elif table.label:
            columns["label"] = pa.array(samples.labels[here], from_pandas=True)
        if "forward_return" in known:
            elsewhere = table.stock_of(here + lag) != table.stock_of(here)
            columns["forward_return"] = chunk["forward_return"].take(pa.array(outcome, mask=elsewhere))
        if "market_cap" in known:
            columns["market_cap"] = chunk["market_cap"].take(own)
        yield here, pa.table(columns)


def as_frame(tables: Iterator[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas(date_as_object=False)


def _target(member: Trained) -> dict[str, object]:
    """What checkpoints must share for their average to mean anything."""
    fitted, options = member.saved.fitted, member.data.options
    shared = {key: getattr(options, key) for key in ("path", "label_lag", "thresholds", "target")}
    return shared | {"label": fitted.label.casefold(), "list of classes": fitted.classes, "horizon": fitted.horizon}


def _end_rows(members: list[Trained], start: object, end: object) -> np.ndarray:
    each = [member.data.samples.all_end_rows(iso_date("start", start), iso_date("end", end)) for member in members]
    end_rows = each[0]
    for other in each[1:]:
        end_rows = np.intersect1d(end_rows, other, assume_unique=True)
    if dropped := max(map(len, each)) - len(end_rows):
        console.warn(f"{dropped:,} windows are left out, since not every checkpoint can score them.")
    return end_rows


@torch.inference_mode()
def _outputs(member: Trained, end_rows: np.ndarray) -> np.ndarray:
    accelerator, device, dtype = member.placement.accelerator, member.placement.device, member.placement.dtype
    model = member.model.to(device).eval()
    size = model.micro_batch_size
    assert size is not None  # `load_trained` has settled it
    with (
        explained_failures(member.data),
        torch.autocast(accelerator, dtype) if dtype != torch.float32 else ExitStack(),
    ):
        batches = member.data.windows(device, dtype).batches(member.data.scoring_plan(end_rows, size))
        probabilities = torch.cat([model.predict_step(batch.to(device)) for batch in batches]).cpu().numpy()
    if not np.isfinite(probabilities).all():
        fix = "Check the features' sizes, or use another checkpoint."
        raise UserError(f"{member.saved.path}: its predictions are not finite. {fix}")
    return probabilities
