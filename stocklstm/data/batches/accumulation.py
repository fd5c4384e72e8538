"""Set up gradient accumulation. What Lightning calls a batch is our micro-batch, whose size follows the hardware."""

from lightning.pytorch import Trainer

from stocklstm.errors import UserError


def set_accumulation(trainer: Trainer, micro_batches: int, steps: int) -> None:
    """Make each of an epoch's `steps` take this many micro-batches.

    Our users give `limit_train_batches` and `val_check_interval` in steps, so those are converted to micro-batches.
    """
    limit = trainer.limit_train_batches
    if _is_set(limit):
        steps = min(steps, _in_steps(trainer, limit, steps))
        trainer.limit_train_batches = steps * micro_batches

    interval = trainer.val_check_interval
    if isinstance(interval, int | float) and _is_set(interval):
        interval_steps = _in_steps(trainer, interval, steps)
        counts_within_epoch = trainer.check_val_every_n_epoch is not None
        if interval_steps > steps and counts_within_epoch and trainer.limit_val_batches:
            cause = f"--trainer.val_check_interval is {interval_steps}, and an epoch has {steps} steps"
            raise UserError(f"{cause}. Lower it, or set --trainer.check_val_every_n_epoch=null.")
        trainer.val_check_interval = interval_steps * micro_batches

    trainer.accumulate_grad_batches = micro_batches


def _is_set(value: float) -> bool:
    """The float 1.0 is the whole epoch, and the integer 1 is one step."""
    return isinstance(value, int) or value != 1


def _in_steps(trainer: Trainer, value: float, epoch_steps: int) -> int:
    """A float is a share of the epoch. An integer is a count, which an earlier call may have converted already."""
    if isinstance(value, int):
        return value // trainer.accumulate_grad_batches
    return max(1, int(value * epoch_steps))
