"""What a run or a study keeps when it continues after our reading, or a shipped config, has changed."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import price_frame, saved

from stocklstm import Run
from stocklstm.config import config_files

SHIPPED = """
train_days: 70
data: {look_back: 3, horizon: 1, batch_size: 256, features: [ret_1]}
model: {hidden_size: 4, num_layers: 1, learning_rate: 0.01}
trainer: {max_epochs: 1, accelerator: cpu, logger: false}
"""
FIT = ["fit", "--config=mini", "--data.path=data.csv", "--name=run", "--ckpt_path=last"]
WALK = ["walk-forward", "--config=mini", "--data.path=data.csv", "--name=walk", "--folds=2"]


@pytest.fixture(autouse=True)
def shipped(tmp_path, monkeypatch):
    """The one shipped config, `mini`."""
    monkeypatch.setattr(config_files, "SHIPPED", tmp_path / "shipped")
    config_files.SHIPPED.mkdir()
    saved(price_frame())
    return saved(SHIPPED, "shipped/mini.yaml")


def ship_other_values(shipped):
    text = SHIPPED.replace("hidden_size: 4", "hidden_size: 8").replace("0.01", "0.5").replace("70", "80")
    shipped.write_text(text.replace("look_back: 3", "look_back: 3, target: rank"))


def test_a_run_keeps_its_values_over_a_shipped_configs_and_refuses_only_the_users(command, shipped):
    command(*FIT)
    ship_other_values(shipped)
    said = command(*FIT, "--trainer.max_epochs=2")
    assert "data.target classes (not rank)" in said and "model.hidden_size 4 (not 8)" in said
    assert "learning_rate: 0.01" in Path("runs/run/version_0/config.yaml").read_text()
    assert Run("runs/run").metrics.epoch.tolist() == [0, 1]
    command("test", *FIT[1:])

    assert "model.hidden_size is 8, but the checkpoint has 4" in command(*FIT, "--model.hidden_size=8", status=2)


def test_an_edit_in_a_copy_of_a_shipped_config_is_the_users_choice(command):
    command(*FIT)
    own = [word.replace("mini", "mini.yaml") for word in FIT]
    saved(SHIPPED.replace("max_epochs: 1", "max_epochs: 2"), "mini.yaml")
    command(*own)
    assert Run("runs/run").metrics.epoch.tolist() == [0, 1]
    saved(SHIPPED.replace("hidden_size: 4", "hidden_size: 8"), "mini.yaml")
    assert "model.hidden_size is 8" in command(*own, status=2)


def test_a_study_keeps_its_values_and_folds_over_a_shipped_configs(command, shipped):
    command(*WALK)
    before = json.loads(Path("runs/walk/study.json").read_text())
    ship_other_values(shipped)
    said = command(*WALK, "--seeds=[0,1]")
    assert "model.hidden_size 4 (not 8)" in said and "train_days 70 (not 80)" in said
    assert json.loads(Path("runs/walk/study.json").read_text())["options"] == before["options"]
    assert Run("runs/walk/fold_1_seed_1").summary["data"]["split"] == before["options"]["the folds"][1]

    assert "begun with model.hidden_size 4" in command(*WALK, "--model.hidden_size=8", status=2)
    assert "begun with train_days 70" in command(*WALK, "--train_days=80", status=2)


def test_a_study_takes_no_class_from_its_stored_options(command):
    command(*WALK)
    study = json.loads(Path("runs/walk/study.json").read_text())
    study["options"]["model.network"] = "planted.Network"
    Path("runs/walk/study.json").write_text(json.dumps(study))
    saved("open('imported', 'w').close()", "planted.py")
    assert "begun with model.network" in command(*WALK, status=2)
    assert not Path("imported").exists()


def test_the_checksum_tells_another_reading_from_another_file(command):
    """The checkpoint gets another fingerprint, as if a later release made another table of its file."""
    command(*FIT)
    path = Run("runs/run").last_checkpoint
    content = torch.load(path, weights_only=True)
    content["StockDataModule"]["fingerprint"] = "0" * 16
    torch.save(content, path)

    assert "trained on other data" in command(*FIT, "--data.min_price=20", status=2)
    frame = pd.read_csv("data.csv")
    saved(frame.assign(ret=frame.ret.mask(frame.index == 7, 0.0)), "edited.csv")
    assert "trained on other data" in command(*FIT, "--data.path=edited.csv", status=2)
    Path("data.csv").rename("moved.csv")
    assert "our reading has changed, not your file" in command(*FIT, "--data.path=moved.csv", "--trainer.max_epochs=2")


def test_a_limit_in_steps_is_not_cut_short_by_a_shipped_limit_in_epochs(command):
    command(*FIT, "--trainer.max_epochs=2")
    steps = Run("runs/run").metrics.step.iloc[-1]
    command(*FIT, f"--trainer.max_steps={2 * steps}")
    assert Run("runs/run").metrics.epoch.tolist() == [0, 1, 2, 3]


def test_an_epoch_ends_though_it_now_has_fewer_steps_than_were_done(command):
    """As if the run had stopped in mid-epoch on a table of more samples."""
    command(*FIT, "--trainer.max_steps=2")
    path = Run("runs/run").last_checkpoint
    content = torch.load(path, weights_only=True)
    content["callbacks"]["RunRecord"]["progress"]["epoch_first_step"] = -5
    torch.save(content, path)
    command(*FIT, "--trainer.max_epochs=3")
    assert Run("runs/run").metrics.epoch.tolist() == [0, 1, 2]
