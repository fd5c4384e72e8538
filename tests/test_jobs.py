import os
import signal
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import ROOT, TINY, finish, start, wait_for, words
from planted import plant

from stocklstm import Run, UserError
from stocklstm.research.jobs import JobOptions, results_of


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals")
def test_a_walk_forward_in_two_jobs_survives_a_kill_and_predicts_as_in_one(command, small_file, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    args = ["walk-forward", *words(TINY), f"--data.path={small_file}", "--folds=2", "--seeds=[0,1]", "--threads=1"]
    args += ["--model.dropout=0.1", "--checkpoint_minutes=0"]
    command(*args, "--name=one")
    args += ["--name=two", "--jobs=2", f"--trainer.callbacks={plant('Dawdle', step=3)}"]
    for number, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        process = start(*args)
        wait_for(Path("dawdling").exists, process)
        workers = psutil.Process(process.pid).children()
        process.send_signal(number)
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


def test_each_worker_gets_a_gpu_of_its_own_and_a_killed_one_is_told(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    meet = "import glob, os, time; open(os.environ['CUDA_VISIBLE_DEVICES'] + '.gpu', 'w').close()\n"
    meet += "end = time.time() + 60\nwhile len(glob.glob('*.gpu')) < 2 and time.time() < end: time.sleep(0.01)"
    tasks = iter([partial(exec, meet, {})] * 2 + [partial(os._exit, 1)])
    with pytest.raises(UserError, match="lower --jobs"):
        list(results_of(tasks, JobOptions(jobs=2), Path()))
    assert sorted(file.stem for file in Path().glob("*.gpu")) == ["5", "7"]


@pytest.mark.parametrize(
    ("option", "message"), [("--jobs=0", "at least 1"), ("--jobs=9999", "the limit on this machine")]
)
def test_bad_job_counts(command, option, message):
    assert message in command("walk-forward", option, status=2)
