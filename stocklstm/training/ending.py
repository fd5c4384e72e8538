"""What `fit` says when it has finished, or has been stopped."""

from typing import Any

from stocklstm import console
from stocklstm.config.parsing import as_words
from stocklstm.config.settings import Settings
from stocklstm.evaluation.cross_sections import ties_warning
from stocklstm.run_store.run import Run
from stocklstm.timing.display import timing_text
from stocklstm.training.callbacks.record import RunFiles
from stocklstm.training.monitor import Monitor


def show_how_to_resume(settings: Settings, run: Run, step: int) -> None:
    is_newest = settings.run.ckpt_path in (None, "last")
    checkpoint = "last" if is_newest else run.last_checkpoint
    words = as_words(settings.without(["ckpt_path"]))
    command = console.command_line("stocklstm", "fit", *words, f"--ckpt_path={checkpoint}")
    console.say(f"Stopped and saved after step {step:,}. To resume:\n  {command}")


def show_result(
    settings: Settings, summary: dict[str, Any], files: RunFiles, out_of_time: bool, has_curves: bool
) -> None:
    if out_of_time and (settings.trainer.min_epochs or settings.trainer.min_steps):
        console.say("trainer.max_time does not end a run before it has reached trainer.min_epochs and min_steps.")
    if summary["status"] == "stopped":
        console.say("Stopped: trainer.max_time is used up. To continue, raise it and add --ckpt_path=last.")
    if files.record.out_of_patience:
        console.say(f"Stopped early: {settings.run.patience} validations without {files.record.monitor.gain}.")
    console.say(timing_text(summary))
    best = summary["best"]
    if best["val_loss"] is not None:
        figures = dict.fromkeys(monitor.text(best) for monitor in (files.record.monitor, Monitor("loss")))
        console.item("Best", f"epoch {best['epoch']}, {', '.join(figures)}")
    ties = ties_warning(best.get("tied_share", 0))
    if ties:
        console.warn(ties)
    console.path_item("Saved", files.run.folder)
    if has_curves:
        console.path_item("Curves", console.command_line("tensorboard", "--logdir", settings.root))
