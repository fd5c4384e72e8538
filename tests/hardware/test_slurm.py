"""Slurm's side is played by its variables and a stand-in scontrol. scripts/slurm_check.sh uses a real one."""

import os
import signal
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, TINY, assert_same_weights, words
from lightning.fabric.plugins.environments import SLURMEnvironment
from planted import plant

import stocklstm
from stocklstm import Run, UserError
from stocklstm.hardware import slurm

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no Slurm")
BATCH_SCRIPT = {"ENVIRONMENT": "BATCH", "SLURM_JOB_ID": "77", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0"}
SRUN = BATCH_SCRIPT | {"SLURM_STEP_ID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
SALLOC = {"SLURM_JOB_ID": "77", "SLURM_JOB_NAME": "interactive"}
SRUN_IN_SALLOC = SALLOC | {"SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_TASK_PID": str(os.getpid())}
UNDER_PTY = SRUN_IN_SALLOC | {"SLURM_JOB_NAME": "zsh", "SLURM_PTY_PORT": "1", "SLURM_TASK_PID": str(os.getppid())}


@pytest.fixture
def job():
    def enter(place, **counts):
        os.environ.update(place)
        os.environ.update({f"SLURM_{key}": str(count) for key, count in counts.items()})

    before = dict(os.environ)
    yield enter
    os.environ.clear()
    os.environ.update(before)
    slurm.time_is_short.clear()


@pytest.mark.parametrize(
    ("place", "counts", "options", "message"),
    [
        (BATCH_SCRIPT, {"NTASKS": 4}, [], "--nodes=1 --ntasks-per-node=1"),
        (SRUN, {"NTASKS": 2}, [], "or pass --trainer.devices=2"),
        (SRUN, {"NTASKS": 2, "NTASKS_PER_NODE": 2}, ["--trainer.devices=1"], "--ntasks-per-node=1"),
        (SRUN, {"NTASKS": 1}, ["--trainer.devices=2"], "--ntasks-per-node=2"),
        (SRUN, {"NTASKS": 2, "NNODES": 2}, ["--trainer.devices=2"], "--nodes=1 --ntasks-per-node=2"),
        (
            SRUN,
            {"NTASKS": 4, "NNODES": 2, "TASKS_PER_NODE": "3,1"},
            ["--trainer.devices=2", "--trainer.num_nodes=2"],
            "--nodes=2",
        ),
        (SRUN_IN_SALLOC, {"NTASKS": 2}, [], "or pass --trainer.devices=2"),
        (SRUN_IN_SALLOC, {"NTASKS": 2, "PROCID": 1}, [], "or pass --trainer.devices=2"),
        (BATCH_SCRIPT, {"NTASKS": 2}, ["--trainer.devices=2"], "put `srun` before"),
    ],
)
def test_wrong_task_counts_name_the_line_to_change(job, command, place, counts, options, message):
    job(place, **counts)
    assert message in command("fit", "--trainer.accelerator=cpu", *options, status=2)
    assert not Path("runs").exists()


def test_right_task_counts_pass(job):
    job(SRUN, NTASKS=8, NNODES=2, TASKS_PER_NODE="4(x2)")
    slurm.check_tasks(4, 2)
    assert os.environ["SLURM_NTASKS_PER_NODE"] == "4"


@pytest.mark.parametrize(
    ("place", "tasks", "terminal", "srun_starts_them"),
    [
        (SALLOC, 2, None, False),
        (SALLOC | {"SLURM_JOB_NAME": "mine"}, 2, None, False),
        (SRUN_IN_SALLOC, 2, None, True),
        (SRUN_IN_SALLOC, 1, None, False),
        (UNDER_PTY, 2, "/dev/pts/0", False),
        (UNDER_PTY | {"SLURM_JOB_NAME": "bash"}, 2, None, True),  # a second srun, from that shell
        (BATCH_SCRIPT | {"SLURM_JOB_NAME": "bash"}, 2, None, False),
    ],
)
def test_lightning_learns_who_starts_two_processes(job, monkeypatch, place, tasks, terminal, srun_starts_them):
    monkeypatch.setattr(psutil.Process, "terminal", lambda _: terminal)
    job(place, NTASKS=tasks)
    for _ in range(2):  # as in a second fit, or in a process that Lightning has started
        slurm.check_tasks(2, 1)
        assert SLURMEnvironment.detect() == srun_starts_them


def test_other_commands_run_in_the_batch_script_of_a_many_task_job_but_not_once_a_task(job, command, small_file):
    run = stocklstm.fit(None, TINY | {"data.path": small_file})
    job(BATCH_SCRIPT, NTASKS=4)
    assert "test_loss" in command("test", "--ckpt_path", run.folder)
    command("sweep", *words(TINY), f"--data.path={small_file}", "--search.model.dropout=[0]")
    job(SRUN)
    assert "srun -n 1" in command("report", run.folder, status=2)
    assert "srun -n 1" in command("walk-forward", status=2)


def scontrol(job, script):
    Path("scontrol").write_text(f"#!/bin/sh\n{script}\n")
    Path("scontrol").chmod(0o755)
    job(SRUN | {"PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"}, NTASKS=1)


def test_the_time_limits_signal_saves_and_requeues_and_no_other_does(job, command, small_file):
    scontrol(job, 'echo "$@" >> asked')
    args = ["fit", *words(TINY), f"--data.path={small_file}", "--ckpt_path=last", "--name=x"]
    command(*args, f"--trainer.callbacks={plant('Interrupt', at_pass=1, how='SIGTERM')}", status=143)
    assert not Path("asked").exists()
    command(*args, f"--trainer.callbacks={plant('Interrupt', at_pass=3, how='SIGUSR1')}", status=128 + signal.SIGUSR1)
    assert Path("asked").read_text() == "requeue 77\n"
    assert Run("runs/x/version_0").summary["steps"] == 4
    slurm.time_is_short.set()  # as if it came during set-up: one step is trained, so that the job gets on
    command(*args, status=128 + signal.SIGUSR1)
    assert Run("runs/x/version_0").summary["steps"] == 5
    command(*args)
    unbroken = stocklstm.fit(None, TINY | {"data.path": small_file})
    assert_same_weights(Run("runs/x/version_0").last_checkpoint, unbroken.last_checkpoint)


def test_a_refused_requeue_is_told(job):
    scontrol(job, "echo Requested operation is presently disabled >&2; exit 1")
    with pytest.raises(UserError, match=r"presently disabled. Add `#SBATCH --requeue`"):
        slurm.requeue_after(signal.SIGUSR1)


def test_the_docs_show_the_batch_file_that_is_checked():
    assert (ROOT / "examples/fit.sbatch").read_text() in (ROOT / "docs/resume.md").read_text()
