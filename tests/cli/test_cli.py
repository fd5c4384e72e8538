import errno
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import TINY, assert_same_weights, curves, saved, words
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger

import stocklstm
from stocklstm import Run, StockLSTM
from stocklstm.data import cache
from stocklstm.data.module import StockDataModule
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample
from stocklstm.training.failures import explained_failures


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from stocklstm import cli; cli.run(['--help']); cli.run(['fit', '--help']); "
        "assert not {'torch', 'pandas'} & set(sys.modules)"
    )
    assert (
        "walk-forward"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    )


def test_fit_makes_a_whole_run_folder(command, small_file):
    output = command("fit", "--config", "configs/v100.yaml", f"--data.path={small_file}", *words(TINY))
    run = Run("runs/v100-small/version_0")
    for told in ("12 stocks", "Features 36", "Left out TICKER", "samples/s", "Bound by", "lowered from 256"):
        assert told in output
    assert "training_step" in (run.folder / "fit-profile.txt").read_text()
    assert {"val_loss", "val_mcc", "train_accuracy", "speed/samples_per_second", "step_share/input"} <= curves(
        run.folder
    ).keys()
    summary = run.summary
    assert summary["samples"] == 2 * summary["data"]["labels"]["train"]
    assert all(summary["step_share"][phase] > 0 for phase in ("input", "forward", "backward", "optimizer"))
    assert summary["best"]["val_loss"] == pytest.approx(run.metrics.val_loss.min())
    assert len(pd.read_parquet(summary["data"]["parquet"])) == summary["data"]["rows"]
    checkpoint = torch.load(run.best_checkpoint, weights_only=True)
    assert (checkpoint["format_version"], checkpoint["StockDataModule"]["features"]) == (1, summary["data"]["features"])
    assert_same_weights(stocklstm.fit(run.folder / "config.yaml").last_checkpoint, run.last_checkpoint)


def test_python_takes_live_objects_and_a_dev_run_hides_no_real_one(small_file):
    extras = {"trainer.callbacks": [bar := TQDMProgressBar()], "trainer.logger": CSVLogger("csv"), "name": 2024}
    run = stocklstm.fit(None, TINY | {"data.path": small_file} | extras)
    assert bar.trainer.global_step == run.summary["steps"] and list(Path("csv").rglob("metrics.csv"))
    assert (
        stocklstm.fit(None, TINY | {"data.path": small_file, "name": 2024, "trainer.fast_dev_run": True}).folder.parent
        != run.folder.parent
    )


def test_without_data_it_uses_the_sample_and_says_so(command, monkeypatch):
    monkeypatch.setattr(cache, "write_sample", lambda path: write_sample(path, Market(stocks=8, days=200)))
    assert "built-in SYNTHETIC sample" in command("fit", "--config=v100", *words(TINY))
    assert Run("runs/v100-synthetic_sample/version_0").summary["data"]["synthetic"]


def test_validate_and_test_keep_the_checkpoints_dates_and_make_no_run(command, small_file):
    run = stocklstm.fit("cpu", TINY | {"data.path": small_file, "data.test_start": "2024-11-01"})
    loss = re.search(r"val_loss (\S+)", command("validate", "--ckpt_path", run.best_checkpoint))[1]
    assert float(loss) == pytest.approx(run.summary["best"]["val_loss"], abs=2e-6)
    assert f"{run.summary['data']['labels']['test']} samples" in command(
        "test", "--config=cpu", *words(TINY), f"--data.path={small_file}", "--ckpt_path=best"
    )
    other = f"--data.path={saved(pd.read_csv(small_file).query('PERMNO < 10005'))}"
    assert "Add --data.test_start=2024-11-01" in command("test", "--ckpt_path", run.folder, other, status=2)
    assert "has seen dates" in command("test", "--ckpt_path", run.folder, "--data.test_start=2024-10-31", status=2)
    assert "validate --data.val_start=2024-04-24" in command("validate", "--ckpt_path", run.folder, other, status=2)
    assert "2024-04-24 to" in command("validate", "--ckpt_path", run.folder, other, "--data.val_start=2024-04-24")
    assert "2024-12-02 to" in command("test", "--ckpt_path", run.folder, other, "--data.test_start=2024-12-01")
    assert "model.hidden_size is 9" in command("test", "--ckpt_path", run.folder, "--model.hidden_size=9", status=2)
    assert [path.name for path in Path("runs").glob("*/*")] == ["version_0"]


def test_prepare_prints_json_alone_and_sample_is_seeded(command):
    for name, seed in (("a.csv.gz", 1), ("b.parquet", 1), ("c.csv", 2)):
        assert "synthetic" in command("sample", name, "--layout=legacy", "--stocks=9", "--days=200", f"--seed={seed}")
    facts = []
    for name in ("a.csv.gz", "b.parquet", "c.csv"):
        command("prepare", "--data.path", name, "--json")
        facts.append(json.loads(command.output.out))
    assert facts[0]["fingerprint"] == facts[1]["fingerprint"] != facts[2]["fingerprint"]
    assert facts[0]["stocks"] == 9 and facts[0]["synthetic"]
    assert "it exists" in command("sample", "c.csv", status=2)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fot", "Did you mean 'fit'"),
        ("fit --data.path=nowhere.csv", "nowhere.csv: no such file"),
        ("fit --data.bach_size=3", "Did you mean 'data.batch_size'"),
        ("fit --max_epochs=3", "Did you mean 'trainer.max_epochs'"),
        ("fit --data.batch_size=many", "--data.batch_size cannot be many"),
        ("fit --data.batch_size=0", "at least 1"),
        ("fit --data.scaling=zscore", "robust"),
        ("fit --data.val_start=soon", "not a date"),
        ("fit --data.val_start=2020-01-01 --data.test_start=2019-01-01", "must come before"),
        ("fit --data.path=DATA --data.val_start=2030-01-01", "holds no sample"),
        ("fit --data.path=DATA --model.dropout=1.5", "dropout is 1.5"),
        ("fit --data.path=DATA --trainer.accumulate_grad_batches=2", "Raise --data.batch_size"),
        ("fit --data.path=DATA --trainer.accelerator=abacus", "abacus"),
        ("fit --data.path=DATA --trainer.precision=16-true", "not supported"),
        ("fit --data.path=DATA --trainer.strategy=guess", "Lightning refuses"),
        ("fit --data.path=DATA --trainer.val_check_interval=100", "an epoch has"),
        ("fit --data.path=DATA --trainer.limit_val_batches=0.0001", "Lightning refuses"),
        ("fit --data.path=DATA --trainer.limit_train_batches=0", "trains nothing"),
        ("fit --data.path=DATA --config=cpu --trainer.max_epochs=-1", "A schedule needs an end"),
        ("fit --data.path=DATA --model.hidden_size=100000", "Lower --model.hidden_size"),
        ("fit --data.path=DATA --model.pad_features_to=1000000000", "from 1 to"),
        ("fit --data.path=DATA --data.val_stride=100000000000", "from 1 to"),
        ("fit --data.features=a,b", "square brackets"),
        ("fit --config=nowhere.yaml", "no such config file"),
        ("fit --ckpt_path=nowhere.ckpt", "no such checkpoint"),
        ("test --ckpt_path=DATA", "not a checkpoint"),
        ("test", "needs a trained model"),
        ("sample x.csv --layout=yahoo", "invalid choice"),
    ],
)
def test_bad_commands_get_one_short_error_and_no_run(command, small_file, line, message):
    assert message in command(*(word.replace("DATA", str(small_file)) for word in shlex.split(line)), status=2)
    assert len(command.output.err.rpartition("error:")[2]) < 500
    assert not list(Path().glob("runs/*/*"))


def test_running_out_of_memory_names_the_option(command, small_file, monkeypatch):
    forward, room = StockLSTM.forward, {True: 2, False: 9999}

    def in_small_memory(model, x, scored=1):
        if x.shape[1] > room[model.training]:
            raise torch.OutOfMemoryError
        return forward(model, x, scored)

    def advice(*more):
        return re.search(r"--data.micro_batch_size=\d+", command(*args, *more, status=2))[0]

    monkeypatch.setattr(StockLSTM, "forward", in_small_memory)
    args = [
        "fit",
        *words(TINY),
        f"--data.path={small_file}",
        "--data.batch_size=32768",
        "--data.min_steps_per_epoch=12",
    ]
    command(*args, advice())
    room |= {True: 9999, False: 40}
    command(*args, advice())
    room[True] = 0
    assert "lower --model.hidden_size" in command(*args, "--data.micro_batch_size=1", status=2)


def test_a_runs_name_means_its_newest_version(small_file):
    runs = [stocklstm.fit(None, TINY | {"data.path": small_file, "name": "x"}) for _ in range(2)]
    assert Run("runs/x") == runs[1] != runs[0]
    with pytest.raises(stocklstm.UserError, match="cannot read it"):
        _ = Run("runs").metrics


def test_an_error_under_a_folder_named_lightning_is_not_blamed_on_lightning(small_file):
    with pytest.raises(ValueError, match=r"^ours$"), explained_failures(StockDataModule(small_file)):
        exec(compile("raise ValueError('ours')", "/home/me/lightning/script.py", "exec"))


@pytest.mark.parametrize(
    ("failure", "status", "blames_the_disk"),
    [
        (ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"), 1, False),
        (FileNotFoundError(errno.ENOENT, "No such file or directory", "notes.txt"), 1, False),
        (OSError(errno.ENOSPC, "No space left on device", "elsewhere.txt"), 1, False),
        (OSError(errno.ENOSPC, "No space left on device"), 2, True),
    ],
)
def test_only_a_failed_write_is_blamed_on_the_disk(command, small_file, monkeypatch, failure, status, blames_the_disk):
    def fail(*_):
        raise failure

    monkeypatch.setattr(StockLSTM, "on_train_epoch_start", fail)
    output = command("fit", *words(TINY), f"--data.path={small_file}", status=status)
    assert failure.strerror in output
    assert ("Free some space" in output) == blames_the_disk
    assert ("test_cli.py, line" in output) != blames_the_disk
