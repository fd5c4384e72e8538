import os
from functools import partial
from pathlib import Path
from subprocess import Popen

import pandas as pd
import psutil
import pytest
import torch
from helpers import ROOT, TINY, finish, start, wait_for, words
from planted import plant
from processes import KILLED, press_ctrl_c

from stocklstm import Run, StockLSTM, UserError
from stocklstm.config.commands import JobOptions
from stocklstm.studies import slurm_jobs
from stocklstm.studies.jobs import results_of


def test_a_walk_forward_in_two_jobs_survives_a_kill_and_predicts_as_in_one(command, small_file, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    args = ["walk-forward", *words(TINY), f"--data.path={small_file}", "--folds=2", "--threads=1"]
    args += ["--model.dropout=0.1", "--checkpoint_minutes=0"]
    command(*args, "--name=one")
    args += ["--name=two", "--jobs=2", f"--trainer.callbacks={plant('Dawdle', step=3)}"]
    for stop, status in ((Popen.kill, KILLED), (press_ctrl_c, 130)):
        process = start(*args)
        wait_for(Path("dawdling").exists, process)
        workers = psutil.Process(process.pid).children(recursive=True)
        stop(process)
        output = finish(process, status)  # it returns once the workers have closed their output too
        Path("dawdling").unlink()
    assert len(workers) >= 2 and "To continue" in output
    assert any(
        Run(folder).summary["status"] == "stopped"
        for folder in Path("runs/two").glob("fold*/version_0")
        if (folder / "summary.json").exists()
    )
    command(*args)
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f"runs/{name}/predictions.parquet") for name in ("one", "two")), check_exact=True
    )


def test_a_sweep_in_two_jobs_gives_the_trials_of_one(command, small_file):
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


def test_each_worker_gets_a_gpu_of_its_own_and_a_killed_one_is_told(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    meet = "import glob, os, time; open(os.environ['CUDA_VISIBLE_DEVICES'] + '.gpu', 'w').close()\n"
    meet += "end = time.time() + 60\nwhile len(glob.glob('*.gpu')) < 2 and time.time() < end: time.sleep(0.01)"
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
