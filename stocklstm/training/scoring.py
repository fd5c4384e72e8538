"""Score windows with one checkpoint or several, a group of stocks at a time."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from stocklstm import console
from stocklstm.data.outcomes import outcomes
from stocklstm.errors import UserError
from stocklstm.training.failures import explained_failures
from stocklstm.training.trained import Trained

_FIRST_PREDICTED_COLUMN = 2  # after id and date


@dataclass(frozen=True)
class Scored:
    end_rows: np.ndarray  # in the first member's table
    table: pa.Table  # a row for each


def scored_tables(members: list[Trained], end_rows: list[np.ndarray]) -> Iterator[Scored]:
    """`outcomes`, with the columns of the members' mean prediction.

    `end_rows` has the same windows for each member, as rows of that member's own table. The first's are sorted.
    """
    first = members[0]
    done = 0
    with console.progress("Predicting", len(end_rows[0]), " windows") as bar:
        for chunk_end_rows, table in outcomes(first.data.samples, end_rows[0]):
            chunk = slice(done, done + len(chunk_end_rows))
            by_member = [_predictions(member, rows[chunk]) for member, rows in zip(members, end_rows, strict=True)]
            columns = first.model.objective.columns(np.mean(by_member, axis=0))
            for place, (name, column) in enumerate(columns.items(), start=_FIRST_PREDICTED_COLUMN):
                table = table.add_column(place, name, pa.array(column))
            done = chunk.stop
            bar.update(len(chunk_end_rows))
            yield Scored(chunk_end_rows, table)


@torch.inference_mode()
def _predictions(member: Trained, end_rows: np.ndarray) -> np.ndarray:
    placement = member.placement
    device = placement.device
    model = member.model.to(device).eval()
    assert model.micro_batch_size is not None  # `load_trained` has settled it
    is_mixed = placement.dtype != torch.float32
    precision = torch.autocast(placement.accelerator, placement.dtype) if is_mixed else nullcontext()
    order = end_rows.argsort(kind="stable")  # another table may order its stocks otherwise
    with explained_failures(member.data), precision:
        plan = member.data.scoring_plan(end_rows[order], model.micro_batch_size)
        batches = member.data.windows(device, placement.dtype).batches(plan)
        in_order = torch.cat([model.predict_step(batch.to(device)) for batch in batches]).cpu().numpy()
    if not np.isfinite(in_order).all():
        fix = "Check the features' sizes, or use another checkpoint."
        raise UserError(f"{member.saved.path}: its predictions are not finite. {fix}")
    predictions = np.empty_like(in_order)
    predictions[order] = in_order
    return predictions
