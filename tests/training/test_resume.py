import errno
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, assert_same_weights, curves, finish, saved, start, wait_for, weights, words
from lightning.pytorch import Callback
from planted import Crash, plant

import stocklstm
from stocklstm import Run, UserError
from stocklstm.run_store.run import write_lock
from stocklstm.training.callbacks.record import RunRecord

# Five steps an epoch, of three passes each. The learning rate is high so that early stopping has work to do.
HARD = TINY | {
    "data.labels_per_sequence": 5,
    "data.batch_size": 280,
    "data.micro_batch_size": 21,
    "model.dropout": 0.2,
    "model.schedule": "linear",
    "model.learning_rate": 0.05,
    "trainer.max_epochs": 6,
    "trainer.log_every_n_steps": 1,
    "patience": 2,
    "ckpt_path": "last",
}
PASSES, STEPS = 15, 5


@pytest.fixture
def fit(small_file):
    def run(name="run", interrupt=None, **options):
        planted = {"trainer.callbacks": [plant("Interrupt", **interrupt)]} if interrupt else {}
        return stocklstm.fit(None, HARD | {"data.path": small_file, "name": name} | planted | options)

    return run


def assert_same_run(resumed, straight):
    assert_same_weights(resumed.last_checkpoint, straight.last_checkpoint)
    assert_same_weights(resumed.best_checkpoint, straight.best_checkpoint)
    pd.testing.assert_frame_equal(
        *(run.metrics.drop(columns="wall_seconds") for run in (resumed, straight)), check_exact=True
    )
    assert resumed.metrics.wall_seconds.is_monotonic_increasing
    for key in ("best", "steps", "samples", "epochs", "status"):
        assert resumed.summary[key] == straight.summary[key]
    found, expected = curves(resumed.folder), curves(straight.folder)
    for tag in ("step_loss", "learning_rate", "train_loss", "val_loss"):
        assert found.get(tag) == expected.get(tag)


class CountSteps(Callback):
    steps = 0

    def on_before_optimizer_step(self, *_):
        self.steps += 1


STOPS = {
    "inside the first step": {"at_pass": 0},
    "in the middle of an epoch": {"at_pass": PASSES + 7},
    "on an epoch's last batch": {"at_pass": 2 * PASSES - 1},
    "during validation": {"validating_after": 2 * STEPS},
    "a crash just after an epoch": {"at_pass": PASSES, "how": "crash"},
    "a crash before any save": {"at_pass": 8, "how": "crash"},
    "a crash in validation": {"validating_after": 2 * STEPS, "how": "crash"},
}


@pytest.mark.parametrize("stop", STOPS)
def test_a_stopped_run_ends_as_if_it_had_not_stopped(fit, stop):
    straight = fit("straight")
    assert straight.summary["steps_per_epoch"] == STEPS and 2 < straight.summary["epochs"] < 6
    with pytest.raises((KeyboardInterrupt, Crash)):
        fit(interrupt=STOPS[stop])
    last = Run("runs/run/version_0").last_checkpoint
    saved_step = torch.load(last, weights_only=True)["global_step"] if last.exists() else 0
    assert (saved_step == 0) == ("before any save" in stop)
    resumed = fit(**{"trainer.callbacks": [counted := CountSteps()]})
    assert resumed.folder.name == "version_0" and counted.steps == straight.summary["steps"] - saved_step
    assert_same_run(resumed, straight)


@pytest.mark.parametrize(
    "options",
    [
        {"trainer.max_steps": 13},
        {"data.split": "none", "trainer.max_epochs": 2},
        {"trainer.val_check_interval": 2, "patience": 5},
        {"trainer.precision": "64-true"},
        {"trainer.check_val_every_n_epoch": 2, "trainer.num_sanity_val_steps": 1, "trainer.max_epochs": 4},
        {"patience": 1, "trainer.min_epochs": 5},
        {"checkpoint_minutes": 0, "trainer.precision": None},
    ],
    ids=str,
)
def test_many_stops_under_other_options(fit, options):
    for interrupt in (
        {"at_pass": 5},
        {"at_pass": PASSES - 1},
        {"at_pass": PASSES + 4, "how": "crash"},
        {"at_pass": 2 * PASSES - 1},
    ):
        with pytest.raises((KeyboardInterrupt, Crash)):
            fit(interrupt=interrupt, **options)
    assert_same_run(fit(**options), fit("straight", **options))


def test_a_signal_before_the_first_step(fit):
    with pytest.raises(SystemExit, match="143"):
        fit(interrupt={"validating_after": 0, "how": "SIGTERM"}, **{"trainer.num_sanity_val_steps": 2})
    with pytest.raises(KeyboardInterrupt):
        fit("unsaved", interrupt={"at_pass": 1}, **{"trainer.enable_checkpointing": False})
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_run(fit(), fit("straight"))


def test_a_signal_saves_at_the_next_step_boundary(fit):
    with pytest.raises(SystemExit, match="143"):
        fit(interrupt={"at_pass": 3, "how": "SIGTERM"})
    assert torch.load("runs/run/version_0/checkpoints/last.ckpt", weights_only=True)["global_step"] == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals")
def test_real_processes_survive_each_signal(fit, small_file):
    args = ["fit", *words(HARD), f"--data.path={small_file}", "--name=run", "--checkpoint_minutes=0"]
    for step, number, status in ((2, signal.SIGTERM, 143), (6, signal.SIGKILL, -9), (10, signal.SIGINT, 130)):
        planted = f"--trainer.callbacks={plant('Dawdle', step=step)}"
        process = start(*args, planted, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")})
        wait_for(Path("dawdling").exists, process)
        process.send_signal(number)
        output = finish(process, status)
        Path("dawdling").unlink()
        assert number == signal.SIGKILL or output.rstrip().endswith("--ckpt_path=last")
        # A run that began again from nothing would end with the same weights.
        assert ("Resuming from" in output) == (step > 2)
        assert torch.load(Run("runs/run/version_0").last_checkpoint, weights_only=True)["global_step"] >= step - 1
    assert_same_run(fit(), fit("straight"))


def test_a_finished_run_says_so_and_continues_when_raised(fit, capsys):
    run = fit()
    before, epochs = run.last_checkpoint.read_bytes(), run.summary["epochs"]
    capsys.readouterr()
    fit()
    assert "already stopped early" in capsys.readouterr().out
    assert run.last_checkpoint.read_bytes() == before
    fit(**{"trainer.max_epochs": 20})
    assert "schedule is stretched to the new length and the patience is reset" in capsys.readouterr().out
    assert run.metrics.epoch.tolist() == list(range(run.summary["epochs"])) and run.summary["epochs"] >= epochs + 2
    rates = dict(curves(run.folder)["learning_rate"])
    assert rates[epochs * STEPS] == pytest.approx(0.05 * (1 - (epochs * STEPS - 5) / 95))


@pytest.mark.parametrize(("limit", "first", "then"), [("max_epochs", 1, 3), ("max_steps", 7, 14), ("max_steps", 5, 14)])
def test_a_raised_limit_matches_one_long_run(fit, limit, first, then):
    options = {"model.schedule": "constant", "patience": None}
    fit(**options, **{f"trainer.{limit}": first})
    resumed, straight = (fit(name, **options, **{f"trainer.{limit}": then}) for name in ("run", "straight"))
    assert_same_weights(resumed.last_checkpoint, straight.last_checkpoint)
    assert resumed.metrics.train_loss.equals(straight.metrics.train_loss)


@pytest.mark.parametrize("damage", ["cut short", "one flipped bit"])
def test_a_damaged_checkpoint_falls_back(fit, capsys, damage):
    with pytest.raises(KeyboardInterrupt):
        fit(interrupt={"at_pass": PASSES + 7})
    last = Run("runs/run/version_0").last_checkpoint
    content = bytearray(last.read_bytes())
    content[content.index(weights(last)["lstm.weight_ih_l0"].numpy().tobytes())] ^= 1
    last.write_bytes(content[:5000] if damage == "cut short" else content)
    resumed = fit()
    assert "last.ckpt is damaged. Using the one before" in capsys.readouterr().err
    assert_same_run(resumed, fit("straight"))
    assert sorted(file.name for file in last.parent.glob("*.ckpt")) == ["best.ckpt", "last.ckpt", "previous.ckpt"]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_leaves_the_last_good_checkpoint(fit, monkeypatch, code):
    run = fit(**{"trainer.max_epochs": 1})
    before, replace = run.last_checkpoint.read_bytes(), Path.replace

    def failing(path, target):
        if target.name == "last.ckpt":
            raise OSError(code, os.strerror(code))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(UserError, match=f"last.ckpt: cannot write here: {os.strerror(code)}"):
        fit()
    assert run.last_checkpoint.read_bytes() == before
    assert not list(run.folder.rglob("*.partial"))


def test_two_processes_never_write_to_one_run(fit):
    with write_lock(fit(**{"trainer.max_epochs": 1}).folder), pytest.raises(UserError, match="another process"):
        fit()


def test_changes_take_effect_or_are_refused_by_name(fit, small_file, capsys):
    run = fit(**{"trainer.max_epochs": 1})
    for key, value in {
        "model.hidden_size": 9,
        "data.look_back": 10,
        "data.batch_size": 99,
        "data.exclude": ["gap"],
        "seed_everything": 5,
    }.items():
        with pytest.raises(UserError, match=f"{key} is"):
            fit(**{key: value})
    with pytest.raises(UserError, match="trained on other data"):
        fit(**{"data.path": saved(pd.read_csv(small_file)[:-1])})
    fit(**{"model.learning_rate": 0.0, "trainer.max_epochs": 2, "data.micro_batch_size": 7})
    assert "model.learning_rate from 0.05 to 0.0" in capsys.readouterr().out
    assert_same_weights(run.last_checkpoint, run.last_checkpoint.with_name("previous.ckpt"))


def test_a_run_moves_with_its_data_and_needs_no_other_option(fit, small_file):
    with pytest.raises(KeyboardInterrupt):
        fit(interrupt={"at_pass": PASSES + 7})
    shutil.move("runs/run/version_0", "moved")
    shutil.rmtree("stocklstm_cache")
    options = {
        "ckpt_path": "moved/checkpoints/last.ckpt",
        "data.path": shutil.copy(small_file, "copy.csv"),
        "trainer.accelerator": "cpu",
    }
    assert_same_run(stocklstm.fit(None, options), fit("straight"))


def test_an_earlier_checkpoint_continues_in_a_new_version(fit):
    run = fit(keep_every_epoch=True)
    for name in ("best.ckpt", "epoch_000.ckpt"):
        fork = fit(ckpt_path=run.last_checkpoint.with_name(name))
        assert fork.folder != run.folder
        assert_same_weights(fork.last_checkpoint, run.last_checkpoint)
        assert fork.best_checkpoint.exists()


def test_fine_tuning_starts_from_the_weights_and_the_scaler(fit, small_file):
    source = fit("source")
    frame = pd.read_csv(small_file)
    other = saved(frame.assign(ret_1=frame.ret_1 * 5, new=1.5)[[*frame.columns[::-1], "new"]])
    tuned = fit(
        init_from=source.best_checkpoint, **{"data.path": other, "model.learning_rate": 0, "trainer.max_epochs": 1}
    )
    assert_same_weights(tuned.last_checkpoint, source.best_checkpoint)
    first, second = (torch.load(run.last_checkpoint, weights_only=True) for run in (source, tuned))
    assert first["StockDataModule"]["scaler"] == second["StockDataModule"]["scaler"]
    assert second["global_step"] == STEPS
    assert fit(init_from=source.best_checkpoint, **{"data.path": other, "trainer.max_epochs": 2}).summary["epochs"] == 2


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_strangers_checkpoint_runs_no_code(fit, command):
    content = torch.load(fit(**{"trainer.max_epochs": 1}).last_checkpoint, weights_only=True)
    torch.save(content | {"extra": Payload()}, "pickled.ckpt")
    for args in (["fit", "--ckpt_path"], ["fit", "--init_from"], ["predict", "--ckpt_path"], ["test", "--ckpt_path"]):
        assert "could run code" in command(*args, "pickled.ckpt", status=2)
    assert not Path("ran").exists()
    content["hyper_parameters"] |= {"_instantiator": "os.mkdir", "_class_path": "os.mkdir"}
    content["callbacks"]["RunRecord"]["options"]["trainer.callbacks"] = [
        plant("Interrupt", at_pass=PASSES, how="crash")
    ]
    content["StockDataModule"]["options"]["cache_dir"] = "theirs"
    torch.save(content, "named.ckpt")
    command("fit", "--ckpt_path=named.ckpt", "--trainer.max_epochs=2")
    assert not Path("theirs").exists()


def test_a_limit_that_is_left_out_no_longer_holds(fit):
    fit(**{"trainer.max_steps": 3, "trainer.max_epochs": 2})
    assert fit(**{"trainer.max_epochs": 2}).summary["steps"] == 2 * STEPS


def test_a_checkpoint_finds_its_own_cache_again(fit, command):
    run = fit(**{"trainer.max_epochs": 1, "data.cache_dir": "elsewhere"})
    assert "Converting" not in command("test", "--ckpt_path", run.folder)


def test_an_earlier_checkpoint_alone_continues_under_its_own_name(command, small_file):
    run = stocklstm.fit(None, TINY | {"data.path": small_file, "name": "mine"})
    command("fit", "--ckpt_path", run.best_checkpoint, "--trainer.max_epochs=3")
    assert sorted(path.as_posix() for path in Path("runs").glob("*/version_*")) == [
        "runs/mine/version_0",
        "runs/mine/version_1",
    ]


@pytest.mark.parametrize(("limit", "interval"), [(4, 2), (0.8, 0.5)])
@pytest.mark.parametrize(("first", "then"), [(21, 500), (500, 21)])
def test_limits_count_steps_whatever_the_micro_batch(fit, limit, interval, first, then):
    options = {"trainer.limit_train_batches": limit, "trainer.val_check_interval": interval}
    options |= {"trainer.max_epochs": 3, "model.dropout": 0, "patience": None}
    with pytest.raises(KeyboardInterrupt):
        fit(interrupt={"at_pass": 4}, **options, **{"data.micro_batch_size": first})
    resumed = fit(**options, **{"data.micro_batch_size": then})
    assert resumed.metrics.step.tolist() == [4, 8, 12]
    assert [step + 1 for step, _ in curves(resumed.folder)["val_loss"]] == [2, 4, 6, 8, 10, 12]
    assert_same_weights(resumed.last_checkpoint, fit("straight", **options).last_checkpoint, tolerance=1e-4)


def test_a_time_limit_says_that_it_ended_the_run(fit, capsys):
    for _ in range(2):
        assert fit(**{"trainer.max_time": "00:00:00:00"}).summary["status"] == "stopped"
        assert "trainer.max_time is used up" in capsys.readouterr().out
    assert fit(**{"trainer.max_time": "00:01:00:00"}).summary["epochs"] > 2
    assert "used up" not in capsys.readouterr().out


def test_last_means_the_newest_run_whose_options_match(fit, command, small_file):
    five, twenty = (fit(ckpt_path=None, **{"data.horizon": days, "trainer.max_epochs": 1}) for days in (None, 20))
    assert fit(**{"trainer.max_epochs": 2}) == five == fit(**{"trainer.max_epochs": 2, "data.horizon": 5})
    assert fit(**{"trainer.max_epochs": 2, "data.horizon": 20}) == twenty
    assert str(five.best_checkpoint) in command("test", *words(HARD), "--name=run", "--ckpt_path=best")
    assert "data.horizon 20" in command("fit", "--name=run", "--ckpt_path=last", status=2)
    with pytest.raises(UserError, match=r"data\.look_back is 9"):
        fit(**{"data.look_back": 9})


def test_min_epochs_outlasts_a_time_limit_and_can_be_raised_on_resume(fit, capsys):
    run = fit("timed", **{"trainer.max_time": "00:00:00:00", "trainer.max_epochs": 2, "trainer.min_epochs": 2})
    assert (run.summary["status"], run.summary["epochs"]) == ("finished", 2)
    assert "Stopped: trainer.max_time" not in capsys.readouterr().out
    assert fit().summary["epochs"] < 6 == fit(**{"trainer.min_epochs": 6}).summary["epochs"]


ONE_STEP_EPOCHS = {"data.batch_size": 4096, "data.micro_batch_size": 4096}


@pytest.fixture
def fit_with_losses(fit, monkeypatch):
    """A run of one step an epoch, whose validations give these losses."""

    def run(losses, **options):
        scores, remaining = RunRecord._scores, iter(losses)

        def scripted(self, period):
            return scores(self, period) | ({"val_loss": next(remaining)} if period == "val" else {})

        monkeypatch.setattr(RunRecord, "_scores", scripted)
        return fit(**ONE_STEP_EPOCHS, **options)

    return run


def test_a_new_best_restores_the_patience_and_stays_the_best_checkpoint(fit_with_losses):
    run = fit_with_losses([2.0, 3.0, 1.0, 3.0, 3.0, 3.0], patience=2)
    assert run.summary["epochs"] == 5
    assert torch.load(run.best_checkpoint, weights_only=True)["global_step"] == run.summary["best"]["step"] == 3


def test_patience_stops_a_run_as_soon_as_it_has_min_epochs(fit_with_losses):
    run = fit_with_losses([1.0] + [2.0] * 5, patience=1, **{"trainer.min_epochs": 3})
    assert run.summary["epochs"] == 3


def test_each_step_draws_its_own_dropout(fit):
    class NoteDraws(Callback):
        def on_train_batch_end(self, *_):
            draws.append(float(torch.rand(())))

    draws = []
    fit(**ONE_STEP_EPOCHS, **{"data.shuffle": False, "trainer.max_epochs": 2, "trainer.callbacks": [NoteDraws()]})
    assert len(draws) == len(set(draws)) == 2


def test_a_run_that_drew_its_seed_resumes_with_that_seed(fit):
    runs = (fit(seed_everything=True, **ONE_STEP_EPOCHS, **{"trainer.max_epochs": epochs}) for epochs in (1, 2))
    first, then = (torch.load(run.last_checkpoint, weights_only=True) for run in runs)
    assert then["global_step"] == 2
    assert len({each["callbacks"]["RunRecord"]["options"]["seed_everything"] for each in (first, then)}) == 1
