"""Load a checkpoint's model, with the data that it is to score."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import tell_of_scored_data
from stocklstm.errors import UserError
from stocklstm.hardware.machine import compute_settings
from stocklstm.model.module import StockLSTM
from stocklstm.run_store.checkpoints import StoredCheckpoint, find_checkpoint
from stocklstm.training import assembly, inheritance
from stocklstm.training.log_filters import quiet_libraries
from stocklstm.training.matching import matching_run


@dataclass(frozen=True)
class Trained:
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


def load_trained(settings: Settings, saved: StoredCheckpoint) -> Trained:
    settings = inheritance.for_scoring(settings, saved)
    accelerator = assembly.accelerator_for(settings)
    data = assembly.load_data(settings, saved)
    tell_of_scored_data(data.samples, saved.fitted)
    model = assembly.make_model(settings, data, saved)
    placement = assembly.placement_for(settings, accelerator, data)
    sequences = placement.micro_batch_size(data, model, data.scored_per_sequence, scoring=True)
    assembly.prepare_kernel(model, placement, sequences)
    return Trained(settings, saved, model, data, placement)


@contextmanager
def ensemble(settings: Settings, ckpt_paths: Sequence[str | None]) -> Iterator[list[Trained]]:
    """Load the checkpoints, in fp32 by default: in 16 bits, a window's score would depend on the rest of its batch."""
    if not ckpt_paths:
        raise UserError("No checkpoint was given. Give a run, a run folder or a .ckpt file.")
    if not settings.is_given("trainer.precision"):
        settings = settings.with_values({"trainer.precision": "32-true"})
    # The runs that a report sets against each other are loaded one at a time.
    is_one_of_several = len(ckpt_paths) > 1 or settings.command == "report"
    with quiet_libraries(), compute_settings(settings.run.threads):
        members = []
        for path in ckpt_paths:
            saved = checkpoint_to_score(settings, path)
            own_settings = inheritance.naming_its_network(settings, saved) if is_one_of_several else settings
            members.append(load_trained(own_settings, saved))
            _require_same_target(members[0], members[-1], path)
        yield members


def _require_same_target(first: Trained, other: Trained, path: str | None) -> None:
    wanted = _target(first)
    for name, found in _target(other).items():
        if found != wanted[name]:
            cause = f"its {name} is {found}, and the first checkpoint's is {wanted[name]}"
            raise UserError(f"{path}: {cause}. Score them apart.")


def _target(member: Trained) -> dict[str, object]:
    """What checkpoints must share for their average to mean anything."""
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
