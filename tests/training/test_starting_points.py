"""Which checkpoint --ckpt_path and --init_from start from, and which run that continues."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY, assert_same_weights, saved, words
from resuming import HARD, ONE_EPOCH, STEPS, content_of

import stocklstm
from stocklstm import UserError

TWO_EPOCHS = {"trainer.max_epochs": 2}


def test_last_means_the_newest_run_whose_options_match(fit, command):
    new_version = ONE_EPOCH | {"ckpt_path": None}
    five_days = fit(new_version | {"data.horizon": None})
    twenty_days = fit(new_version | {"data.horizon": 20})
    assert fit(TWO_EPOCHS) == five_days
    assert fit(TWO_EPOCHS | {"data.horizon": 5}) == five_days
    assert fit(TWO_EPOCHS | {"data.horizon": 20}) == twenty_days
    assert str(five_days.best_checkpoint) in command("test", *words(HARD), "--name=run", "--ckpt_path=best")
    assert "data.horizon 20" in command("fit", "--name=run", "--ckpt_path=last", status=2)
    with pytest.raises(UserError, match=r"data\.look_back is 9"):
        fit({"data.look_back": 9})


def test_an_earlier_checkpoint_continues_in_a_new_version(fit):
    run = fit({"keep_every_epoch": True})
    for name in ("epoch_001.ckpt", "epoch_000.ckpt"):
        fork = fit({"ckpt_path": run.last_checkpoint.with_name(name)})
        assert fork.folder != run.folder
        assert_same_weights(fork.last_checkpoint, run.last_checkpoint)
        assert fork.best_checkpoint.exists()


def test_an_earlier_checkpoint_alone_continues_under_its_own_name(command, converted_file):
    run = stocklstm.fit(None, TINY | {"data.path": converted_file, "name": "mine"})
    command("fit", "--ckpt_path", run.best_checkpoint, "--trainer.max_epochs=3")
    versions = sorted(path.as_posix() for path in Path("runs").glob("*/version_*"))
    assert versions == ["runs/mine/version_0", "runs/mine/version_1"]


def test_a_checkpoint_finds_its_own_cache_again(fit, command):
    run = fit(ONE_EPOCH | {"data.cache_dir": "elsewhere"})
    assert "Converting" not in command("test", "--ckpt_path", run.folder)


def test_fine_tuning_starts_from_the_weights_and_the_scaler(fit, straight, small_file):
    source = straight
    frame = pd.read_csv(small_file)
    other_data = frame.iloc[:, ::-1].assign(ret_1=frame.ret_1 * 5, new=1.5)
    tuning = {"init_from": source.best_checkpoint, "data.path": saved(other_data)}

    tuned = fit(tuning | ONE_EPOCH | {"model.learning_rate": 0})
    assert_same_weights(tuned.last_checkpoint, source.best_checkpoint)
    source_content = content_of(source.last_checkpoint)
    tuned_content = content_of(tuned.last_checkpoint)
    assert tuned_content["StockDataModule"]["scaler"] == source_content["StockDataModule"]["scaler"]
    assert tuned_content["global_step"] == STEPS

    assert fit(tuning | TWO_EPOCHS).summary["epochs"] == 2
