"""`cuda_graph`, on the imitation of a graph in replaying.py. test_cuda.py tries a real one."""

from dataclasses import replace

import lightning
import pandas as pd
import pytest
import torch
from helpers import TINY, assert_same_weights, curves, words
from lightning.pytorch.plugins import MixedPrecision
from planted import plant
from replaying import imitate_graphs

import stocklstm
from stocklstm import StockLSTM, UserError
from stocklstm.doctor import graph_trial
from stocklstm.doctor.examine import users_variant
from stocklstm.model.optimizer import AdamW
from stocklstm.training import assembly, cuda_graph
from stocklstm.training.cuda_graph import WARM_UP_STEPS, StepGraph
from stocklstm.training.python_calls import settings_of_call

ROUNDING = 2e-5
GRAPH = {"cuda_graph": True}


@pytest.fixture
def events(monkeypatch):
    return imitate_graphs(monkeypatch)


@pytest.fixture
def options(converted_file):
    """The rate changes at each step, and the steps differ in size."""
    data = {"data.path": converted_file, "data.look_back": 4, "data.labels_per_sequence": 5, "data.batch_size": 200}
    model = {"model.kernel": "torch", "model.schedule": "linear", "model.learning_rate": 0.02}
    return TINY | data | model | {"trainer.max_epochs": 3, "trainer.log_every_n_steps": 1}


def assert_trained_alike(ours, ordinary):
    assert_same_weights(ours.last_checkpoint, ordinary.last_checkpoint, ROUNDING)
    metrics = [run.metrics.drop(columns="wall_seconds") for run in (ours, ordinary)]
    pd.testing.assert_frame_equal(*metrics, rtol=0, atol=1e-3)
    logged = [pd.DataFrame(curves(run.folder)["step_loss"]) for run in (ours, ordinary)]
    pd.testing.assert_frame_equal(*logged, rtol=0, atol=1e-4)


class Shapes(lightning.Callback):
    def __init__(self):
        self.seen = set()

    def on_train_batch_start(self, trainer, module, batch, index):
        self.seen.add(batch.x.shape)


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"data.target": "return", "model.ensemble": 2, "trainer.gradient_clip_val": 0.05, "model.weight_decay": 0.1},
        {"data.labels_per_sequence": 1, "model.layout": "packed"},
    ],
    ids=["classes", "a clipped ensemble", "exact windows"],
)
def test_replays_give_the_weights_of_ordinary_training(events, options, more):
    ordinary = stocklstm.fit(None, options | more)
    shapes = Shapes()
    replayed = stocklstm.fit(None, options | more | GRAPH | {"trainer.callbacks": [shapes]})
    assert_trained_alike(replayed, ordinary)
    assert len(shapes.seen) > 1  # there was a short batch
    assert events == ["capture"] + ["replay"] * (ordinary.summary["steps"] - WARM_UP_STEPS)


def test_only_the_capture_is_called_capturable(events, options, monkeypatch):
    """On a GPU, torch warns of a capturable step outside a capture."""
    seen = []
    step = AdamW.step
    monkeypatch.setattr(AdamW, "step", lambda own: (seen.append(own.param_groups[0]["capturable"]), step(own)))
    stocklstm.fit(None, options | GRAPH | {"trainer.max_steps": WARM_UP_STEPS + 1})
    assert seen == [False] * WARM_UP_STEPS + [True]


@pytest.mark.parametrize("resumes_as_graph", [True, False])
def test_a_resumed_run_does_too(events, options, resumes_as_graph):
    ordinary = stocklstm.fit(None, options)
    options |= {"ckpt_path": "last", "name": "resumed"}
    with pytest.raises(KeyboardInterrupt):
        stocklstm.fit(None, options | GRAPH | {"trainer.callbacks": [plant("Interrupt", at_pass=10)]})
    assert_trained_alike(stocklstm.fit(None, options | {"cuda_graph": resumes_as_graph}), ordinary)
    assert events.count("capture") == 1 + resumes_as_graph


def test_a_larger_batch_is_captured_anew(events, options, monkeypatch):
    monkeypatch.setattr(cuda_graph, "_SEQUENCE_MULTIPLE", 1)
    monkeypatch.setattr(cuda_graph, "WARM_UP_STEPS", 1)

    class Growing(lightning.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            if trainer.current_epoch == 0:
                batch.x, batch.y = batch.x[:-1, :9], batch.y[:-1, :9].contiguous()

    options |= {"trainer.callbacks": [Growing()]}
    assert_trained_alike(stocklstm.fit(None, options | GRAPH), stocklstm.fit(None, options))
    assert events.count("capture") > 1


def test_the_loss_scaler_skips_the_same_steps_in_a_replay(events, options, monkeypatch):
    """Its scale starts high and grows quickly, so that steps overflow both before and after the capture."""
    make_trainer = assembly.make_trainer

    def with_scaler(arguments, placement, **ours):
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**100, growth_factor=2.0**13, growth_interval=4)
        plugin = MixedPrecision("16-mixed", "cpu", scaler)
        plugin.autocast_context_manager = lambda: torch.autocast("cpu", enabled=False)
        return make_trainer(arguments, placement, **ours | {"plugins": [*ours["plugins"], plugin], "precision": None})

    step = StockLSTM.training_step
    monkeypatch.setattr(StockLSTM, "training_step", lambda *given: step(*given) * 2.0**20)
    monkeypatch.setattr(assembly, "make_trainer", with_scaler)
    runs = [stocklstm.fit(None, options | more) for more in (GRAPH, {})]
    assert_same_weights(*(run.last_checkpoint for run in runs), ROUNDING)
    updates = [torch.load(run.last_checkpoint)["optimizer_states"][0]["state"][0]["step"] for run in runs]
    assert 0 < updates[0] == updates[1] < runs[0].summary["steps"]
    assert "replay" in events


def freezes_the_rate(monkeypatch):
    replaced = cuda_graph._replaced
    monkeypatch.setattr(cuda_graph, "_replaced", lambda options, **_: replaced(options))


def freezes_the_losss_weight(monkeypatch):
    work = StepGraph._work

    def with_a_number(graph):
        own = graph._batch
        graph._batch = replace(own, weight=float(own.weight.numpy()))
        work(graph)
        graph._batch = own

    monkeypatch.setattr(StepGraph, "_work", with_a_number)


def loses_the_sums(monkeypatch):
    monkeypatch.setattr(StepGraph, "_gather_sums", lambda graph: None)


@pytest.mark.parametrize("plant_fault", [freezes_the_rate, freezes_the_losss_weight, loses_the_sums])
def test_the_imitation_shows_what_was_wrongly_frozen(events, options, monkeypatch, plant_fault):
    ordinary = stocklstm.fit(None, options)
    plant_fault(monkeypatch)
    with pytest.raises((AssertionError, UserError)):
        assert_trained_alike(stocklstm.fit(None, options | GRAPH), ordinary)


def reads_the_loss(monkeypatch):
    step = StockLSTM.training_step
    monkeypatch.setattr(StockLSTM, "training_step", lambda *given: (loss := step(*given)) + 0 * loss.item())


def test_a_failed_capture_is_an_error_whose_fix_works(events, options, monkeypatch, command):
    reads_the_loss(monkeypatch)
    said = command("fit", *words(options | GRAPH), status=2)
    assert "could not be captured as a CUDA graph: CUDA error: operation not permitted" in said
    assert "--cuda_graph=false" in said
    command("fit", *words(options | GRAPH), "--cuda_graph=false", "--ckpt_path=last")


class Peeking(lightning.Callback):
    def on_after_backward(self, *_):
        pass


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"data.micro_batch_size": 21}, "a step takes 2 micro-batches"),
        ({"model.loss": "sharpe", "data.labels_per_sequence": 12}, "the steps of the loss sharpe"),
        ({"trainer.callbacks": [Peeking()]}, "it would skip Peeking.on_after_backward"),
        ({"trainer.profiler": "advanced"}, "it needs one device, the default profiler"),
    ],
)
def test_a_step_that_cannot_be_replayed_is_taken_as_usual_and_says_why(events, options, capsys, more, reason):
    stocklstm.fit(None, options | more | GRAPH | {"trainer.max_steps": WARM_UP_STEPS + 2})
    assert f"Training without cuda_graph: {reason}" in " ".join(capsys.readouterr().err.split())
    assert not events


@pytest.fixture
def trial(options):
    settings = settings_of_call("fit", None, options | {"model.dropout": 0.3})
    data = assembly.load_data(settings)
    placement = assembly.placement_for(settings, "cpu", data)
    return settings, users_variant(settings, data, assembly.make_model(settings, data), placement), 0.01


def test_the_doctors_trial_compares_the_losses_and_then_the_speed(events, trial):
    found = graph_trial.try_graph(*trial)
    assert found.problem is None
    assert found.loss_gap < 1e-5
    assert found.speedup > 0
    assert found.text.startswith("--cuda_graph=true")


def test_the_doctors_trial_finds_a_graph_that_trains_wrongly(events, trial, monkeypatch):
    take_in = StepGraph._take_in
    monkeypatch.setattr(StepGraph, "_take_in", lambda graph, batch: graph._batch or take_in(graph, batch))
    found = graph_trial.try_graph(*trial)
    assert "its losses differ" in found.text
    assert found.gain == 1


def test_the_doctors_trial_reports_from_a_process_of_its_own(trial):
    assert graph_trial.try_graph_apart(*trial).text == "Leave --cuda_graph off: it needs an NVIDIA GPU."
