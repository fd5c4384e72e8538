"""Score windows with one checkpoint or several, a group of stocks at a time."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from stocklstm import console
from stocklstm.data.table import NO_LABEL
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.training.failures import explained_failures
from stocklstm.training.trained import Trained

_FIRST_PREDICTED_COLUMN = 2  # after id and date


def scored_tables(members: list[Trained], end_rows: np.ndarray) -> Iterator[pa.Table]:
    """`outcomes`, with the columns of the members' mean prediction."""
    first = members[0]
    with console.progress("Predicting", len(end_rows), " windows") as bar:
        for chunk_end_rows, table in outcomes(first.data.samples, end_rows):
            predictions = np.mean([_predictions(member, chunk_end_rows) for member in members], axis=0)
            columns = first.model.objective.columns(predictions)
            for place, (name, column) in enumerate(columns.items(), start=_FIRST_PREDICTED_COLUMN):
                table = table.add_column(place, name, pa.array(column))
            bar.update(len(chunk_end_rows))
            yield table


def outcomes(samples: Samples, end_rows: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """For a group of stocks at a time: its end rows, and their id, date and what is known of the outcome."""
    table = samples.table
    names = ["id", "date", *(name for name in ("forward_return", "market_cap") if name in table.columns)]
    if table.label and table.classes:
        names.append(table.label)
    for rows, chunk in table.chunks(names):
        first, stop = np.searchsorted(end_rows, [rows.start, rows.stop])
        if first < stop:
            yield end_rows[first:stop], _outcomes_in(chunk, rows.start, samples, end_rows[first:stop])


def as_frame(tables: Iterable[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas(date_as_object=False)


def _outcomes_in(chunk: pa.Table, first_row: int, samples: Samples, end_rows: np.ndarray) -> pa.Table:
    table = samples.table
    lag = samples.options.label_lag
    own_rows = end_rows - first_row
    # The label and the return are `lag` rows after the end row, since the trade comes that many days later.
    outcome_rows = own_rows + lag
    columns = {"id": chunk["id"].take(own_rows), "date": chunk["date"].take(own_rows)}
    if table.label and table.classes:  # as the file spells them, and not by their numbers
        is_unlabelled = samples.labels[end_rows] == NO_LABEL
        columns["label"] = chunk[table.label].take(pa.array(outcome_rows, mask=is_unlabelled))
    elif table.label:
        columns["label"] = pa.array(samples.labels[end_rows], from_pandas=True)
    if "forward_return" in table.columns:
        is_another_stock = table.stock_of(end_rows + lag) != table.stock_of(end_rows)
        columns["forward_return"] = chunk["forward_return"].take(pa.array(outcome_rows, mask=is_another_stock))
    if "market_cap" in table.columns:
        columns["market_cap"] = chunk["market_cap"].take(own_rows)
    return pa.table(columns)


@torch.inference_mode()
def _predictions(member: Trained, end_rows: np.ndarray) -> np.ndarray:
    placement = member.placement
    device = placement.device
    model = member.model.to(device).eval()
    assert model.micro_batch_size is not None  # `load_trained` has settled it
    is_mixed = placement.dtype != torch.float32
    precision = torch.autocast(placement.accelerator, placement.dtype) if is_mixed else nullcontext()
    with explained_failures(member.data), precision:
        plan = member.data.scoring_plan(end_rows, model.micro_batch_size)
        batches = member.data.windows(device, placement.dtype).batches(plan)
        predictions = torch.cat([model.predict_step(batch.to(device)) for batch in batches]).cpu().numpy()
    if not np.isfinite(predictions).all():
        fix = "Check the features' sizes, or use another checkpoint."
        raise UserError(f"{member.saved.path}: its predictions are not finite. {fix}")
    return predictions
