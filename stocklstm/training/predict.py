"""Score windows with one checkpoint or several, a group of stocks at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
from stocklstm.data.store.frames import store_frame
from stocklstm.data.table import NO_LABEL
from stocklstm.errors import UserError
from stocklstm.hardware.machine import compute_settings
from stocklstm.spreadsheets import escape_formulas
from stocklstm.storage import atomic_file
from stocklstm.training.arguments import Overrides, arguments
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
        checkpoint: A run, a run folder or a .ckpt file; or a list of them, whose probabilities are averaged.
        data: A file, folder, glob or DataFrame. Default: the data that it was trained on.
        start: The first date to score.
        end: The last date to score.
        overrides: Other options, as for `fit`.
    """
    paths = [checkpoint] if isinstance(checkpoint, str | os.PathLike) else checkpoint
    args = arguments(None, overrides)
    if isinstance(data, pd.DataFrame):
        data = store_frame(data, Config(args).data.cache, keep=False)
    if data is not None:
        args += arguments(None, {"data.cache_dir": Config(args)["data.cache_dir"], "data.path": data})
    with ensemble(args, [os.fspath(path) for path in paths]) as members:
        return as_frame(scored_tables(members, _end_rows(members, start, end)))


def write_predictions(args: list[str], ckpt_paths: Sequence[str | None]) -> None:
    config = Config(args, "predict")
    options = config.section(PredictOptions)
    if (config["data.test_start"] or config["data.val_start"]) and not options.start:
        console.say("Split dates do not limit `predict`; --start and --end do.")
    output = Path(options.output).expanduser()
    if output.suffix.lower() not in (".parquet", ".csv"):
        raise UserError(f"--output is {options.output!r}. Give a name that ends in .parquet or .csv.")
    with ensemble(args, ckpt_paths) as members, ExitStack() as stack:
        source = members[0].data.samples.table.source
        if output.exists() and any(output.samefile(each.path) for each in find_sources(source)[0]):
            raise UserError(f"{output}: that is the input. Give another --output.")
        end_rows = _end_rows(members, options.start, options.end)
        file, writer, changed = stack.enter_context(atomic_file(output)), None, 0
        for table in scored_tables(members, end_rows):
            if output.suffix.lower() == ".csv":
                table, cells = escape_formulas(table)
                changed += cells
            kind = pyarrow.csv.CSVWriter if output.suffix.lower() == ".csv" else pq.ParquetWriter
            writer = writer or stack.enter_context(kind(file, table.schema))
            writer.write_table(table)
    if changed:
        console.warn(f"{changed:,} cells start like a formula, so they got an apostrophe. Parquet would not add it.")
    classes = ", ".join(f"p_{i} for {value!r}" for i, value in enumerate(members[0].saved.fitted.classes))
    console.say(f"{output}: {len(end_rows):,} predictions from {len(members)} checkpoint(s); {classes}.")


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
    samples = members[0].data.samples
    table, lag = samples.table, samples.options.label_lag
    known = [name for name in ("forward_return", "market_cap") if name in table.columns]
    with console.progress("Predicting", len(end_rows), " windows") as bar:
        for rows, chunk in table.chunks(["id", "date", *known, *([table.label] if table.label else [])]):
            here = end_rows[slice(*np.searchsorted(end_rows, [rows.start, rows.stop]))]
            if not len(here):
                continue
            probabilities = np.mean([_probabilities(member, here) for member in members], axis=0)
            # The label and the return are `lag` rows after the end row, since the trade comes that many days later.
            own, outcome = here - rows.start, here - rows.start + lag
            columns = {name: chunk[name].take(own) for name in ("id", "date")}
            columns |= members[0].model.task.columns(probabilities)
            if table.label:
                columns["label"] = chunk[table.label].take(pa.array(outcome, mask=samples.labels[here] == NO_LABEL))
            if "forward_return" in known:
                elsewhere = table.stock_of(here + lag) != table.stock_of(here)
                columns["forward_return"] = chunk["forward_return"].take(pa.array(outcome, mask=elsewhere))
            if "market_cap" in known:
                columns["market_cap"] = chunk["market_cap"].take(own)
            bar.update(len(here))
            yield pa.table(columns)


def as_frame(tables: Iterator[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas(date_as_object=False)


def _target(member: Trained) -> dict[str, object]:
    """What checkpoints must share for their average to mean anything."""
    fitted, options = member.saved.fitted, member.data.options
    shared = {key: getattr(options, key) for key in ("path", "label_lag", "thresholds")}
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
def _probabilities(member: Trained, end_rows: np.ndarray) -> np.ndarray:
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
