"""LeanStep against Lightning's own loop, which is what a fit gets when LeanStep does not install itself."""

import copy
import re
from functools import partial

import lightning
import pandas as pd
import pytest
import torch
from helpers import TINY, assert_same_weights, curves
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.trainer.connectors.logger_connector import _LoggerConnector
from torch.utils.data import DataLoader

import stocklstm
from stocklstm.common.lightning_internals import STEP_HOOKS, simple_profiler
from stocklstm.model.optimizer import AdamW
from stocklstm.training.assembly import make_trainer
from stocklstm.training.step import LeanStep

ACCUMULATED_AND_CLIPPED = {"data.micro_batch_size": 2, "trainer.gradient_clip_val": 0.01}


@pytest.fixture
def options(converted_file):
    return TINY | {"data.path": converted_file, "model.dropout": 0.1, "trainer.log_every_n_steps": 2}


def fit_both_ways(monkeypatch, lean_options, usual_options):
    lean = stocklstm.fit(None, lean_options)
    monkeypatch.setattr(LeanStep, "on_train_start", lambda *_: None)
    usual = stocklstm.fit(None, usual_options)
    # Only Lightning's own loop profiles this action.
    assert "run_training_batch" not in (lean.folder / "fit-profile.txt").read_text()
    assert "run_training_batch" in (usual.folder / "fit-profile.txt").read_text()
    return lean, usual


def assert_same_run(lean, usual, more_curves=()):
    assert_same_weights(lean.last_checkpoint, usual.last_checkpoint)
    lean_state, usual_state = (torch.load(run.last_checkpoint, weights_only=True) for run in (lean, usual))
    assert lean_state["loops"] == usual_state["loops"]
    assert lean_state["global_step"] == usual_state["global_step"]
    lean_moments, usual_moments = (state["optimizer_states"][0]["state"] for state in (lean_state, usual_state))
    torch.testing.assert_close(lean_moments, usual_moments, rtol=0, atol=0)

    lean_metrics, usual_metrics = (run.metrics.drop(columns="wall_seconds") for run in (lean, usual))
    pd.testing.assert_frame_equal(lean_metrics, usual_metrics, check_exact=True)
    lean_curves = curves(lean.folder)
    usual_curves = curves(usual.folder)
    assert lean_curves.keys() == usual_curves.keys()
    for tag in ("step_loss", "learning_rate", "val_loss", *more_curves):
        assert lean_curves[tag] == usual_curves[tag]


def profiled_callbacks(profile):
    """The callbacks whose step hooks a profile lists."""
    return set(re.findall(rf"\[Callback\](\w+)\.(?:{'|'.join(STEP_HOOKS)})", profile))


@pytest.mark.parametrize("changes", [{}, ACCUMULATED_AND_CLIPPED], ids=["plain", "accumulated and clipped"])
def test_a_fit_with_no_callback_of_the_users_is_lightnings_own(options, monkeypatch, changes):
    lean, usual = fit_both_ways(monkeypatch, options | changes, options | changes)
    assert_same_run(lean, usual)


def test_a_default_fit_profiles_no_callback_but_its_progress_bar(options):
    run = stocklstm.fit(None, options | {"trainer.max_steps": 2})
    assert profiled_callbacks((run.folder / "fit-profile.txt").read_text()) == {"ProgressBar"}


class Witness(lightning.Callback):
    """Notes each hook of a micro-batch, with the counters and values that it sees, and logs from the last."""

    def __init__(self):
        self.seen = []
        # These are set on the instance, as LambdaCallback does. The first and the last hook are methods.
        for hook in STEP_HOOKS[1:-1]:
            setattr(self, hook, partial(self.note_without_arguments, hook))

    def on_train_start(self, trainer, module):
        if trainer.gradient_clip_val:  # that case also gets a second group of weights
            optimizer = trainer.optimizers[0]
            optimizer.add_param_group({"params": [optimizer.param_groups[0]["params"].pop()]})

    def on_train_batch_start(self, trainer, module, batch, index):
        self.note("start", trainer, module, index)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.note("end", trainer, module, index, float(outputs["loss"]))
        module.log("witnessed", float(index), batch_size=1)

    def note_without_arguments(self, hook, trainer, module, *_):
        self.note(hook, trainer, module)

    def note(self, hook, trainer, module, *more):
        gradient = module.head[0].bias.grad
        if gradient is not None:
            gradient = gradient.tolist()
        counters = copy.deepcopy(trainer.fit_loop.state_dict())
        # As text, since a NaN does not equal itself.
        self.seen.append(repr((hook, trainer.global_step, trainer.is_last_batch, counters, gradient, *more)))


def assert_a_witness_sees_the_same(monkeypatch, options):
    in_lean = Witness()
    in_usual = Witness()
    lean, usual = fit_both_ways(
        monkeypatch, options | {"trainer.callbacks": [in_lean]}, options | {"trainer.callbacks": [in_usual]}
    )
    assert len(in_lean.seen) > 50
    assert in_lean.seen == in_usual.seen
    assert_same_run(lean, usual, more_curves=["witnessed"])


@pytest.mark.parametrize("changes", [{}, ACCUMULATED_AND_CLIPPED], ids=["plain", "accumulated and clipped"])
def test_a_users_callback_sees_what_it_would_in_lightnings_own_loop(options, monkeypatch, changes):
    assert_a_witness_sees_the_same(monkeypatch, options | changes)


def test_a_loss_scaler_skips_an_overflow_as_in_lightnings_own_loop(options, monkeypatch):
    scalers = []
    training_step = stocklstm.StockLSTM.training_step

    def make_trainer_with_scaler(arguments, placement, plugins, **ours):
        """Gives a run on the CPU a GPU's loss scaler."""
        scalers.append(torch.amp.GradScaler("cpu", init_scale=2.0**24))
        plugins = [*plugins, MixedPrecision("16-mixed", "cpu", scalers[-1])]
        return make_trainer(arguments, placement, plugins=plugins, precision=None, **ours)

    def step_that_overflows_once(model, batch, index):
        loss = training_step(model, batch, index)
        return 1e38 * loss if model.global_step == 3 else loss

    monkeypatch.setattr("stocklstm.training.assembly.make_trainer", make_trainer_with_scaler)
    monkeypatch.setattr(MixedPrecision, "autocast_context_manager", lambda _: torch.autocast("cpu", enabled=False))
    monkeypatch.setattr(stocklstm.StockLSTM, "training_step", step_that_overflows_once)

    assert_a_witness_sees_the_same(monkeypatch, options)
    assert [scaler.get_scale() for scaler in scalers] == [2.0**23, 2.0**23]


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch, index):
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Quiet(lightning.Callback):
    calls = 0

    def on_train_batch_end(self, *_):
        self.calls += 1


class Bar(Quiet):
    pass


class UsersSubclass(Quiet):
    __module__ = "stocklstm.training.callbacks"  # looking like one of ours does not make it one

    def on_train_batch_end(self, trainer, module, *_):
        self.calls += 1
        module.log("calls", float(self.calls))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_users", [False, True])
def test_only_the_callbacks_that_it_is_told_of_skip_the_profiler_and_the_bookkeeping(monkeypatch, has_users):
    batches_booked = []
    on_batch_start = _LoggerConnector.on_batch_start

    def book(connector, batch):
        batches_booked.append(batch)
        on_batch_start(connector, batch)

    monkeypatch.setattr(_LoggerConnector, "on_batch_start", book)
    ours = Quiet()
    bar = Bar()
    callbacks = [ours, bar, UsersSubclass()] if has_users else [ours, bar]
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=[*callbacks, LeanStep([ours], progress_bar=bar)],
        logger=CSVLogger("logs"),
        log_every_n_steps=1,
        profiler=simple_profiler(None),
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )

    trainer.fit(Line(), DataLoader(torch.ones(3, 1)))

    assert {callback.calls for callback in callbacks} == {3}
    profiled = profiled_callbacks(trainer.profiler.summary())
    if has_users:
        assert profiled == {"Bar", "UsersSubclass"}
        assert len(batches_booked) == 3
        assert pd.read_csv(trainer.logger.experiment.metrics_file_path)["calls"].tolist() == [1, 2, 3]
    else:
        assert profiled == {"Bar"}
        assert batches_booked == []


@pytest.mark.parametrize("skips_a_weight", [False, True])
def test_the_optimizer_is_torchs_adamw_and_calls_its_hooks_once(skips_a_weight):
    our_layer = torch.nn.Linear(3, 2)
    torchs_layer = copy.deepcopy(our_layer)
    ours = AdamW(our_layer.parameters(), 0.1, 0.2)
    torchs = torch.optim.AdamW(torchs_layer.parameters(), 0.1, weight_decay=0.2, fused=True)
    calls = []
    ours.register_step_post_hook(lambda *_: calls.append(1))

    for step, x in enumerate(torch.randn(4, 5, 3)):
        for layer, optimizer in ((torchs_layer, torchs), (our_layer, ours)):
            optimizer.zero_grad()
            layer(x).square().sum().backward()
            if skips_a_weight and step == 2:
                layer.weight.grad = None
            optimizer.step()

    torch.testing.assert_close(our_layer.state_dict(), torchs_layer.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(ours.state_dict()["state"], torchs.state_dict()["state"], rtol=0, atol=0)
    assert len(calls) == 4
