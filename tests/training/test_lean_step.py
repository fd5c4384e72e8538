import copy

import lightning
import pandas as pd
import pytest
import torch
from helpers import TINY, assert_same_weights, curves
from lightning.pytorch.plugins import MixedPrecision

import stocklstm
from stocklstm.lightning_internals import _HOOKS, LeanStep
from stocklstm.model.optimizer import AdamW
from stocklstm.training import assembly


class Witness(lightning.Callback):
    """Notes each hook of a pass, with the counters and values that it sees, and logs from one."""

    def __init__(self):
        self.seen = []
        for hook in _HOOKS[1:-1]:
            setattr(self, hook, lambda trainer, module, *args, hook=hook: self.note(hook, trainer, module))

    def on_train_start(self, trainer, module):
        if trainer.gradient_clip_val:  # one of the cases also has a second group of weights
            optimizer = trainer.optimizers[0]
            optimizer.add_param_group({"params": [optimizer.param_groups[0]["params"].pop()]})

    def note(self, hook, trainer, module, *more):
        gradient = module.head[0].bias.grad
        counters = trainer.global_step, trainer.is_last_batch, copy.deepcopy(trainer.fit_loop.state_dict())
        self.seen.append((hook, *counters, None if gradient is None else gradient.tolist(), *more))

    def on_train_batch_start(self, trainer, module, batch, index):
        self.note("start", trainer, module, index)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.note("end", trainer, module, index, float(outputs["loss"]))
        module.log("witnessed", float(index), batch_size=1)


class ScaledPlugin:
    """Gives a run on the CPU a GPU's loss scaler, with a scale so high that its first steps overflow."""

    def __call__(self, arguments, placement, **ours):
        plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**24))
        self.scaler = plugin.scaler
        fixed = {"precision": None, "plugins": [*ours.pop("plugins"), plugin]}
        return assembly.make_trainer(arguments, placement, **ours | fixed)


@pytest.mark.parametrize(
    "options", [{}, {"data.micro_batch_size": 2, "trainer.gradient_clip_val": 0.01}, {"scaled": True}], ids=str
)
def test_it_does_what_lightnings_own_pass_does(small_file, monkeypatch, options):
    options = TINY | {"data.path": small_file, "model.dropout": 0.1, "trainer.log_every_n_steps": 2} | options
    if scaled := options.pop("scaled", False):
        monkeypatch.setattr("stocklstm.training.trainer.make_trainer", plugin := ScaledPlugin())
        monkeypatch.setattr(MixedPrecision, "autocast_context_manager", lambda _: torch.autocast("cpu", enabled=False))
        step = stocklstm.StockLSTM.training_step
        spoiled = lambda model, batch, index: step(model, batch, index) * (1e38 if model.global_step == 3 else 1)  # noqa: E731
        monkeypatch.setattr(stocklstm.StockLSTM, "training_step", spoiled)
    witnesses = Witness(), Witness()
    lean = stocklstm.fit(None, options | {"trainer.callbacks": [witnesses[0]]})
    monkeypatch.setattr(LeanStep, "on_train_start", lambda *_: None)
    usual = stocklstm.fit(None, options | {"trainer.callbacks": [witnesses[1]]})
    assert ["run_training_batch" in (run.folder / "fit-profile.txt").read_text() for run in (lean, usual)] == [
        False,
        True,
    ]
    assert_same_weights(lean.last_checkpoint, usual.last_checkpoint)
    assert repr(witnesses[0].seen) == repr(witnesses[1].seen) and len(witnesses[0].seen) > 50
    pd.testing.assert_frame_equal(*(run.metrics.drop(columns="wall_seconds") for run in (lean, usual)))
    assert all(curves(lean.folder)[tag] == curves(usual.folder)[tag] for tag in ("witnessed", "step_loss"))
    assert not scaled or plugin.scaler.get_scale() == 2.0**23


def test_the_optimizer_is_torchs_adamw_and_calls_its_hooks_once():
    ours, calls = torch.nn.Linear(3, 2), []
    theirs = copy.deepcopy(ours)
    optimizers = (
        torch.optim.AdamW(theirs.parameters(), 0.1, weight_decay=0.2, fused=True),
        AdamW(ours.parameters(), 0.1, 0.2),
    )
    optimizers[1].register_step_post_hook(lambda *_: calls.append(1))
    for x in torch.randn(4, 5, 3):
        for layer, optimizer in zip((theirs, ours), optimizers, strict=True):
            optimizer.zero_grad()
            layer(x).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(*(optimizer.state_dict()["state"] for optimizer in optimizers), rtol=0, atol=0)
    assert len(calls) == 4
