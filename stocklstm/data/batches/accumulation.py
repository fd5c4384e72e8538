"""Set up gradient accumulation. What Lightning calls a batch is our micro-batch, whose size follows the hardware."""

from lightning.pytorch import Trainer

from stocklstm.errors import UserError


def set_accumulation(trainer: Trainer, micro_batches: int, steps: int) -> None:
    """Also convert `limit_train_batches` and `val_check_interval` to micro-batches. An epoch has `steps` steps."""
    before = trainer.accumulate_grad_batches  # above 1 if an earlier call has already converted the two options

    def in_steps(value: float, whole: int) -> int:
        return value // before if isinstance(value, int) else max(1, int(value * whole))

    if _is_set(limit := trainer.limit_train_batches):
        steps = min(steps, in_steps(limit, steps))
        trainer.limit_train_batches = steps * micro_batches
    if isinstance(interval := trainer.val_check_interval, int | float) and _is_set(interval):
        every = in_steps(interval, steps)
        if every > steps and trainer.check_val_every_n_epoch is not None and trainer.limit_val_batches:
            fix = "Lower it, or set --trainer.check_val_every_n_epoch=null."
            raise UserError(f"--trainer.val_check_interval is {every}, and an epoch has {steps} steps. {fix}")
        trainer.val_check_interval = every * micro_batches
    trainer.accumulate_grad_batches = micro_batches


def _is_set(value: float) -> bool:
    """The float 1.0 is the whole epoch, and the integer 1 is one step."""
    return isinstance(value, int) or value != 1
