import multiprocessing
import os
import pickle
import signal
import threading
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from forking import forking_context, start_python
from helpers import TINY, finish, saved, wait_for, words
from processes import KILLED

from stocklstm import Run, StockLSTM, UserError
from stocklstm.config.commands import JobOptions
from stocklstm.studies import slurm_jobs
from stocklstm.studies.jobs import results_of

# The workers import it from the test's folder.
HOLD_UNTIL_STOPPED = """
import signal
import time
from pathlib import Path

from lightning.pytorch import Callback


class Hold(Callback):
    "If there is a file NAME.hold, the run NAME leaves NAME.waiting in its second step, and waits there for SIGTERM."

    def on_train_batch_end(self, trainer, *_):
        request = Path(trainer.log_dir).parent.name + ".hold"
        if trainer.global_step < 2 or not Path(request).exists():
            return
        heard = []
        save_and_stop = signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, lambda *arguments: heard.append(save_and_stop(*arguments)))
        Path(request).replace(Path(request).with_suffix(".waiting"))
        while not heard:
            time.sleep(0.01)
"""


@contextmanager
def ctrl_c_when(condition):
    """Interrupt this process as soon as the condition holds."""
    has_ended = threading.Event()

    def watch():
        while not has_ended.wait(0.01):
            if condition():
                return signal.raise_signal(signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def test_a_walk_forward_in_two_jobs_survives_a_kill_and_predicts_as_in_one(command, small_file, monkeypatch):
    monkeypatch.syspath_prepend(saved(HOLD_UNTIL_STOPPED, "hold_until_stopped.py").parent)
    args = ["walk-forward", *words(TINY), f"--data.path={small_file}", "--folds=2", "--threads=1"]
    args += ["--model.dropout=0.1", "--checkpoint_minutes=0", "--model.kernel=torch"]  # so that no worker loads Numba
    command(*args, "--name=one")
    args += ["--name=two", "--trainer.callbacks={class_path: hold_until_stopped.Hold}"]
    first, second = "fold_0_seed_0", "fold_1_seed_0"

    # The study is killed while both folds train.
    for name in (first, second):
        Path(f"{name}.hold").touch()
    process = start_python("-m", "stocklstm", *args, "--jobs=2")
    try:
        wait_for(lambda: len(list(Path().glob("*.waiting"))) == 2, process)
        assert len(psutil.Process(process.pid).children(recursive=True)) >= 2
    finally:
        process.kill()
    finish(process, KILLED)  # it returns once the workers have closed their output too

    # One worker finishes the first fold. The other is still training the second at Ctrl-C.
    Path(f"{second}.waiting").replace(f"{second}.hold")
    monkeypatch.setattr(multiprocessing, "get_context", forking_context)
    awaited = [Path(f"{second}.waiting"), Path("runs/two", first, "version_0/test_predictions.parquet")]
    with ctrl_c_when(lambda: all(path.exists() for path in awaited)):
        assert "To continue" in command(*args, "--jobs=2", status=130)
    assert [Run(f"runs/two/{name}").summary["status"] for name in (first, second)] == ["finished", "stopped"]

    command(*args)
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f"runs/{name}/predictions.parquet") for name in ("one", "two")), check_exact=True
    )


@pytest.fixture
def stand_in_pool(monkeypatch):
    """It pickles tasks and results as a pool of processes does, and finishes the latest task first."""
    unfinished = []

    class Job:
        def __init__(self, task):
            self.task = pickle.loads(pickle.dumps(task))
            unfinished.append(self)

        def done(self):
            return self is unfinished[-1]

        def result(self):
            unfinished.remove(self)
            return pickle.loads(pickle.dumps(self.task()))

    monkeypatch.setattr("stocklstm.studies.jobs._processes", lambda jobs: nullcontext(Job))


def test_a_sweep_in_two_jobs_gives_the_trials_of_one(command, small_file, stand_in_pool):
    args = ["sweep", *words(TINY), f"--data.path={small_file}", "--search.model.learning_rate=[0.001,-1,0.01]"]
    tables = []
    for jobs in (1, 2):
        command(*args, f"--jobs={jobs}", f"--name={jobs}")
        tables.append(pd.read_csv(f"runs/{jobs}/trials.csv")[["trial", "status", "val_loss", "error"]])
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    assert tables[1].status.tolist().count("failed") == 1 and not list(Path("runs/2").glob("trial_*.json"))


def test_a_trial_that_ran_out_of_memory_is_tried_again(command, small_file, monkeypatch):
    args = ["sweep", *words(TINY), f"--data.path={small_file}", "--search.model.hidden_size=[4,8]", "--name=s"]
    forward = StockLSTM.forward

    def in_small_memory(model, x, scored=1):
        if model.lstm.hidden_size == 8 and x.shape[1] > 2:
            raise torch.OutOfMemoryError
        return forward(model, x, scored)

    monkeypatch.setattr(StockLSTM, "forward", in_small_memory)
    assert "lower --jobs or --data.micro_batch_size" in command(*args)
    command(*args, "--data.micro_batch_size=2")
    assert pd.read_csv("runs/s/trials.csv").status.tolist() == ["finished"] * 2


@pytest.fixture
def stand_in_slurm(monkeypatch):
    """It takes jobs, and loses them."""
    if os.name == "nt":
        pytest.skip("the stand-ins are shell scripts")
    scripts = {
        "srun": "",
        "squeue": "",
        "sbatch": "cat $1 >> sent; echo Submitted batch job $$",
        "scancel": "echo $@ >> gone",
    }
    for name, script in scripts.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm_jobs, "_POLL_SECONDS", 0)


@pytest.mark.parametrize("name", ["top10%across", "100%j", "a\\b"])
def test_slurm_gets_no_placeholder_from_a_runs_name(stand_in_slurm, name):
    folder = Path("runs", name).absolute()
    with pytest.raises(UserError) as raised:
        list(results_of(iter([int]), JobOptions(slurm={}), folder))
    assert str(folder / "slurm") in str(raised.value)
    assert name not in Path("sent").read_text()
    assert len(list(folder.glob("slurm/*_submitted.pkl"))) == 1
    assert list(folder.parent.iterdir()) == [folder]


def test_a_slurm_job_that_vanishes_is_told_and_the_others_are_cancelled(stand_in_slurm):
    options = JobOptions(jobs=2, slurm={"gpus_per_node": 1, "minutes": 30})
    with pytest.raises(UserError, match="ended without a result"):
        list(results_of(iter([int] * 5), options, Path()))
    sent = Path("sent").read_text()
    assert [
        sent.count(f"#SBATCH --{line}\n") for line in ("gpus-per-node=1", "time=30", "signal=USR1@120", "requeue")
    ] == [2] * 4
    assert len(Path("gone").read_text().splitlines()) == 2


def test_a_pool_ends_with_its_last_task():
    earlier = set(multiprocessing.active_children())
    assert list(results_of(iter([int]), JobOptions(jobs=2), Path())) == [0]
    assert set(multiprocessing.active_children()) <= earlier


def test_each_worker_gets_a_gpu_of_its_own_and_a_killed_one_is_told(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr(multiprocessing, "get_context", forking_context)
    meet = "import glob, os, time; open(os.environ['CUDA_VISIBLE_DEVICES'] + '.gpu', 'w').close()\n"
    meet += "end = time.time() + 600\nwhile len(glob.glob('*.gpu')) < 2 and time.time() < end: time.sleep(0.01)"
    tasks = iter([partial(exec, meet, {})] * 2 + [partial(os._exit, 1)])
    with pytest.raises(UserError, match="lower --jobs"):
        list(results_of(tasks, JobOptions(jobs=2), Path()))
    assert sorted(file.stem for file in Path().glob("*.gpu")) == ["5", "7"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--jobs=0", "at least 1"),
        ("--jobs=9999", "the limit on this machine"),
        ("--slurm={time: 4:00:00}", "as minutes"),
        ("--slurm={mem: [1]}", "one plain value"),
    ],
)
def test_bad_job_counts(command, option, message):
    assert message in command("walk-forward", option, status=2)
