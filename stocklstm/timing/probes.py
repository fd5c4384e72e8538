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
# A callback does not declare what it is for, so its time is labelled by the words that such callbacks are named with.
_LOGGING_WORDS = ("Progress", "Monitor", "Log")
_LOGGING_HOOKS = ("on_train_batch_end", "on_train_epoch_end")


@cache
def _phase_of(action: str) -> str | None:
    """The phase to charge one of the profiler's actions to, or None to leave it in the phase around it."""
    if action == "save_checkpoint":
        return "checkpoint"
    if action.startswith("[Callback]"):
        callback, _, hook = action.rpartition(".")
        if hook in _LOGGING_HOOKS and any(word in callback for word in _LOGGING_WORDS):
            return "logging"
        return None
    for ending, phase in _ACTION_ENDINGS.items():
        if action.endswith(ending):
            return phase
    return None


def attach_probes(trainer: Any, enter: Callable[[str], None], leave: Callable[[str], None]) -> ExitStack:
    """Call `enter` and `leave` around each phase. Closing the result takes the probes off again."""
    undo = ExitStack()

    def listening(method: Callable[[str], None], tell: Callable[[str], None]) -> Callable[[str], None]:
        def listen(action_name: str) -> None:
            phase = _phase_of(action_name)
            if phase:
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
    if not trainer.lightning_module.automatic_optimization:  # then Lightning announces no optimizer step
        for optimizer in trainer.optimizers:
            undo.enter_context(optimizer.register_step_pre_hook(lambda *_: enter("optimizer")))
            undo.enter_context(optimizer.register_step_post_hook(lambda *_: leave("optimizer")))
    return undo
