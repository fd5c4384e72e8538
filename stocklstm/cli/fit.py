import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from stocklstm.cli import Call
from stocklstm.cli.importing import import_without_gc
from stocklstm.config.parsing import parse_settings
from stocklstm.config.settings import Settings
from stocklstm.data.converting_ahead import converting_ahead
from stocklstm.errors import Stopped
from stocklstm.hardware import slurm
from stocklstm.hardware.ranks import is_first_process


def run(call: Call) -> int:
    settings = parse_settings(call.command, call.args)
    try:
        with _early_conversion(settings) as wait_for_data:
            training = import_without_gc("stocklstm.training.fit")
            training.train(settings, call.started, wait_for_data=wait_for_data)
    except Stopped as stop:
        slurm.requeue_after(stop.signal_number)
        # If another rank failed, Lightning would kill rank 0 and hide its message and exit status.
        return stop.exit_status if is_first_process() else 0
    return 0


def _early_conversion(settings: Settings) -> AbstractContextManager[Callable[[], None]]:
    """Only a new run's data is known now. Any other's depends on a checkpoint, which takes torch to read."""
    has_nothing_to_resume = settings.run.ckpt_path == "last" and not (settings.root / settings.name).exists()
    is_new_run = settings.run.init_from is None and (settings.run.ckpt_path is None or has_nothing_to_resume)
    if is_new_run and is_first_process() and "torch" not in sys.modules:
        return converting_ahead(settings.data.with_absolute_paths())
    return nullcontext(lambda: None)
