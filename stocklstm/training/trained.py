"""Load one checkpoint or several with the data that they are to score, and score its windows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.outcomes import as_frame, outcomes
from stocklstm.data.overview import tell_of_scored_data
from stocklstm.data.windows.samples import Samples
from stocklstm.hardware.machine import compute_settings
from stocklstm.ingest.tail import Wanted
from stocklstm.model.module import StockLSTM
from stocklstm.runs.checkpoints import StoredCheckpoint, find_checkpoint, read_checkpoint
from stocklstm.training import assembly, inheritance
from stocklstm.training.failures import explained_failures, quiet_libraries
from stocklstm.training.inheritance import matching_run

_FIRST_PREDICTED_COLUMN = 2  # after id and date

Scored = tuple[np.ndarray, pa.Table]  # end rows in the first member's table, and a row of predictions for each


@dataclass(frozen=True)
class Trained:
    """A checkpoint's model and data, ready to score."""

    settings: Settings  # the command's, over the checkpoint's
    saved: StoredCheckpoint
    model: StockLSTM
    data: StockDataModule
    placement: assembly.Placement


def checkpoint_to_score(settings: Settings, ckpt_path: str | None) -> StoredCheckpoint:
    if ckpt_path is None:
        fix = "Give --ckpt_path: a .ckpt file or a run folder."
        raise UserError(f"`stocklstm {settings.command}` needs a trained model. {fix}")
    return find_checkpoint(ckpt_path, settings.root / settings.name, lambda: matching_run(settings))


def load_trained(settings: Settings, saved: StoredCheckpoint, samples: Samples | None = None) -> Trained:
    """Load a checkpoint's model and its data. `samples` is that data, if the caller has read it and told of it."""
    settings = inheritance.for_scoring(settings, saved)
    accelerator = assembly.accelerator_for(settings)
    data = assembly.load_data(settings, saved, samples)
    if samples is None:
        tell_of_scored_data(data.samples, saved.fitted)
    model = assembly.make_model(settings, data, saved)
    placement = assembly.placement_for(settings, accelerator, data)
    sequences = placement.micro_batch_size(data, model, data.scored_per_sequence, scoring=True)
    assembly.prepare_kernel(model, placement, sequences)
    return Trained(settings, saved, model, data, placement)


def score_windows(
    settings: Settings, checkpoint: Path, samples: Samples, end_rows: np.ndarray
) -> tuple[pd.DataFrame, str]:
    """Return one checkpoint's predictions for these windows, and how they were scored: "exact" or "shared"."""
    with quiet_libraries(), compute_settings(settings.run.threads):
        saved = read_checkpoint(checkpoint)
        trained = load_trained(inheritance.naming_its_network(_in_fp32(settings), saved), saved, samples)
        frame = as_frame(table for _, table in scored_tables([trained], [end_rows]))
    return frame, trained.data.scoring


@contextmanager
def ensemble(
    settings: Settings, ckpt_paths: Sequence[str | None], wanted: Wanted | None = None
) -> Iterator[list[Trained]]:
    """Load checkpoints whose predictions are to be averaged. The thread limit holds while they are in use.

    If only some dates are `wanted`, no earlier can be scored.
    """
    settings = _in_fp32(settings)
    # The runs that a report sets against each other are loaded one at a time.
    is_one_of_several = len(ckpt_paths) > 1 or settings.command == "report"
    with quiet_libraries(), compute_settings(settings.run.threads):
        members = []
        for path in ckpt_paths:
            saved = checkpoint_to_score(settings, path)
            own_settings = inheritance.naming_its_network(settings, saved) if is_one_of_several else settings
            samples = None
            if wanted:
                samples = inheritance.samples_to_score(own_settings, saved, wanted)
                tell_of_scored_data(samples, saved.fitted)
            members.append(load_trained(own_settings, saved, samples))
            _require_same_target(members[0], members[-1], path)
        yield members


def _in_fp32(settings: Settings) -> Settings:
    """Default to fp32, since in 16 bits a window's score would depend on the rest of its batch."""
    if settings.is_given("trainer.precision"):
        return settings
    return settings.with_values({"trainer.precision": "32-true"})


def _require_same_target(first: Trained, other: Trained, path: str | None) -> None:
    wanted = _target(first)
    for name, found in _target(other).items():
        if found != wanted[name]:
            cause = f"its {name} is {found}, and the first checkpoint's is {wanted[name]}"
            raise UserError(f"{path}: {cause}. Score them apart.")


def _target(member: Trained) -> dict[str, object]:
    """Return what checkpoints must share for their average to mean anything."""
    fitted = member.saved.fitted
    options = member.data.options
    return {
        "path": options.path,
        "label_lag": options.label_lag,
        "thresholds": options.thresholds,
        "target": options.target,
        "label": fitted.label.casefold(),
        "list of classes": fitted.classes,
        "horizon": fitted.horizon,
        "kind of score": "a weight" if member.model.objective.is_for_portfolio else "a forecast",
    }


def scored_tables(members: list[Trained], end_rows: list[np.ndarray]) -> Iterator[Scored]:
    """Yield the `outcomes` of a group of stocks at a time, with the columns of the members' mean prediction.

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
            yield chunk_end_rows, table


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
