"""A signal saves the run at the next step boundary, and then ends it."""

import os
import signal
from operator import methodcaller

import pytest
from forking import start_python
from helpers import finish, words
from processes import IS_WINDOWS, KILLED, press_ctrl_c
from resuming import HARD, PYTHON_PATH, assert_same_run, content_of, pause, stop_at_pause

from stocklstm import Run


def saved_step():
    return content_of(Run("runs/run/version_0").last_checkpoint)["global_step"]


def test_a_signal_before_the_first_step(fit, straight):
    with pytest.raises(SystemExit, match="143"):
        fit({"trainer.num_sanity_val_steps": 2}, interrupt={"validating_after": 0, "how": "SIGTERM"})
    with pytest.raises(KeyboardInterrupt):
        fit({"trainer.enable_checkpointing": False}, name="unsaved", interrupt={"at_pass": 1})
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_run(fit(), straight)


def test_a_signal_saves_at_the_next_step_boundary(fit):
    with pytest.raises(SystemExit, match="143"):
        fit(interrupt={"at_pass": 3, "how": "SIGTERM"})
    assert saved_step() == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def output_when_signalled(path, step, stop, status):
    """Runs `stocklstm fit` in a process of its own, and stops it once it has reached `step`."""
    options = HARD | {
        "data.path": path,
        "name": "run",
        "checkpoint_minutes": 0,
        "trainer.callbacks": pause(step),
    }
    process = start_python("-m", "stocklstm", "fit", *words(options), env=os.environ | PYTHON_PATH)
    stop_at_pause(process, step, stop)
    return finish(process, status)


def test_real_processes_survive_each_signal(fit, straight, small_file):
    # On Windows, one process cannot send another SIGTERM.
    first = (2, press_ctrl_c, 130) if IS_WINDOWS else (2, methodcaller("terminate"), 143)
    for step, stop, status in (first, (6, methodcaller("kill"), KILLED), (10, press_ctrl_c, 130)):
        output = output_when_signalled(small_file, step, stop, status)
        if status != KILLED:
            assert output.rstrip().endswith("--ckpt_path=last")
        # The weights alone cannot show a resume: a run that began again from nothing would end with the same.
        assert ("Resuming from" in output) == (step > 2)
        assert saved_step() >= step - 1
    assert_same_run(fit(), straight)
