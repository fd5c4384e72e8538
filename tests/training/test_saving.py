"""Checkpoints that are damaged, cannot be written, or come from a stranger."""

import errno
import os
from pathlib import Path

import pytest
import torch
from helpers import weights
from planted import plant
from resuming import MID_SECOND_EPOCH, ONE_EPOCH, PASSES, assert_same_run, content_of

from stocklstm import Run, UserError
from stocklstm.runs.run import write_lock


def cut_short(checkpoint):
    os.truncate(checkpoint, 5000)


def flip_a_bit_of_the_weights(checkpoint):
    content = bytearray(checkpoint.read_bytes())
    first_layer = weights(checkpoint)["lstm.weight_ih_l0"].numpy().tobytes()
    content[content.index(first_layer)] ^= 1
    checkpoint.write_bytes(content)


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit_of_the_weights])
def test_a_damaged_checkpoint_falls_back(fit, straight, capsys, damage):
    with pytest.raises(KeyboardInterrupt):
        fit(interrupt=MID_SECOND_EPOCH)
    last = Run("runs/run/version_0").last_checkpoint
    damage(last)
    resumed = fit()
    assert "last.ckpt is damaged. Using the one before" in capsys.readouterr().err
    assert_same_run(resumed, straight)
    assert sorted(file.name for file in last.parent.glob("*.ckpt")) == ["best.ckpt", "last.ckpt", "previous.ckpt"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_leaves_the_last_good_checkpoint(fit, monkeypatch, code):
    run = fit(ONE_EPOCH)
    good_bytes = run.last_checkpoint.read_bytes()
    real_replace = Path.replace

    def failing_replace(path, target):
        if target.name == "last.ckpt":
            raise OSError(code, os.strerror(code))
        return real_replace(path, target)

    monkeypatch.setattr(Path, "replace", failing_replace)
    with pytest.raises(UserError, match=f"last.ckpt: cannot write here: {os.strerror(code)}"):
        fit()
    assert run.last_checkpoint.read_bytes() == good_bytes
    assert not list(run.folder.rglob("*.partial"))


def test_two_processes_never_write_to_one_run(fit):
    run = fit(ONE_EPOCH)
    with write_lock(run.folder), pytest.raises(UserError, match="another process"):
        fit()


class Payload:
    """Unpickling it creates the file `ran`."""

    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_strangers_checkpoint_with_a_pickled_object_is_refused(straight, command):
    content = content_of(straight.last_checkpoint)
    torch.save(content | {"extra": Payload()}, "pickled.ckpt")
    for args in (["fit", "--ckpt_path"], ["fit", "--init_from"], ["predict", "--ckpt_path"], ["test", "--ckpt_path"]):
        assert "could run code" in command(*args, "pickled.ckpt", status=2)
    assert not Path("ran").exists()


def test_the_classes_and_folders_that_a_strangers_checkpoint_names_are_not_used(fit, command):
    content = content_of(fit(ONE_EPOCH).last_checkpoint)
    crash = plant("Interrupt", at_pass=PASSES, how="crash")
    content["hyper_parameters"] |= {"_instantiator": "os.mkdir", "_class_path": "os.mkdir"}
    content["callbacks"]["RunRecord"]["options"]["trainer.callbacks"] = [crash]
    content["StockDataModule"]["options"]["cache_dir"] = "theirs"
    torch.save(content, "named.ckpt")
    command("fit", "--ckpt_path=named.ckpt", "--trainer.max_epochs=2")
    assert not Path("theirs").exists()
