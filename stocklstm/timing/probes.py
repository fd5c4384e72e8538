"""Patch Lightning to time what it has no callback hook for: loaders, transfers, loggers and saves."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

from stocklstm.lightning_internals import loop_methods
from stocklstm.timing.patching import patch

# Lightning announces these to its profiler, whichever one is in use. A test pins the names.
_ACTION_ENDINGS = {
    "train_dataloader_next": "input",
    ".batch_to_device": "transfer",
    ".training_step": "forward",
    ".optimizer_step": "optimizer",
}


@cache
def phase_of(action: str) -> str | None:
    if action == "save_checkpoint":
        return "checkpoint"
    if action.startswith("[Callback]"):
        owner, _, hook = action.rpartition(".")
        logs = any(word in owner for word in ("Progress", "Monitor", "Log"))
        return "logging" if logs and hook in ("on_train_batch_end", "on_train_epoch_end") else None
    return next((phase for ending, phase in _ACTION_ENDINGS.items() if action.endswith(ending)), None)


def attach_probes(trainer: Any, enter: Callable[[str], None], leave: Callable[[str], None]) -> ExitStack:
    """Call `enter` and `leave` around each phase. Closing the result takes the probes off again."""
    undo = ExitStack()

    def listening(method: Callable[[str], None], tell: Callable[[str], None]) -> Callable[[str], None]:
        def listen(action_name: str) -> None:
            if phase := phase_of(action_name):
                tell(phase)
            method(action_name)

        return listen

    def timed(method: Callable[..., Any], phase: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            enter(phase)
            try:
                return method(*args, **kwargs)
            finally:
                leave(phase)

        return call

    patch(undo, trainer.profiler, "start", listening(trainer.profiler.start, enter))
    patch(undo, trainer.profiler, "stop", listening(trainer.profiler.stop, leave))
    for phase, (loop, name) in loop_methods(trainer).items():
        patch(undo, loop, name, timed(getattr(loop, name), phase))
    for logger in trainer.loggers:
        for name in ("log_metrics", "save"):
            patch(undo, logger, name, timed(getattr(logger, name), "logging"))
    if not trainer.lightning_module.automatic_optimization:
        for optimizer in trainer.optimizers:
            undo.callback(optimizer.register_step_pre_hook(lambda *_: enter("optimizer")).remove)
            undo.callback(optimizer.register_step_post_hook(lambda *_: leave("optimizer")).remove)
    return undo
