"""The learning rate's schedule, and the clipping of gradients."""

import copy

import lightning
import numpy as np
import pytest
import torch
from helpers import TINY, curves
from lightning.pytorch.plugins import MixedPrecision
from trainers import plain_trainer

import stocklstm
from stocklstm import StockDataModule, StockLSTM

pytestmark = pytest.mark.filterwarnings("ignore")


class NoteRates(lightning.Callback):
    def on_train_start(self, trainer, module):
        self.rates = []
        trainer.optimizers[0].register_step_pre_hook(lambda used, *_: self.rates.append(used.param_groups[0]["lr"]))


@pytest.mark.parametrize(
    ("schedule", "decay"), [("linear", lambda x: 1 - x), ("cosine", lambda x: np.cos(x * np.pi / 2) ** 2)]
)
def test_the_optimizer_follows_the_schedule_and_the_log_shows_it(small_file, schedule, decay):
    seen = NoteRates()
    options = {
        "data.path": small_file,
        "data.batch_size": 32,
        "model.schedule": schedule,
        "model.learning_rate": 0.01,
        "trainer.max_steps": 40,
        "trainer.log_every_n_steps": 1,
        "trainer.callbacks": [seen],
    }
    run = stocklstm.fit(None, TINY | options)
    warm_up = [0.005, 0.01]
    assert seen.rates == pytest.approx([*warm_up, *0.01 * decay(np.arange(38) / 38)])
    assert [rate for _, rate in curves(run.folder)["learning_rate"]] == pytest.approx(seen.rates)


class OwnOptimizer(StockLSTM):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


class OwnScheduler(StockLSTM):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        halving = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return [optimizer], [{"scheduler": halving, "interval": "step"}]


def rates_of(model, path):
    seen = NoteRates()
    trainer = plain_trainer(max_steps=3, limit_val_batches=0, callbacks=[seen])
    trainer.fit(model, StockDataModule(path, batch_size=99))
    return seen.rates


@pytest.mark.parametrize(("subclass", "rates"), [(OwnScheduler, [1, 0.5, 0.25]), (OwnOptimizer, [0.5, 0.5, 0.5])])
def test_a_subclass_keeps_its_own_learning_rate(small_file, subclass, rates):
    assert rates_of(subclass(hidden_size=4, learning_rate=1.0), small_file) == rates


def test_a_learning_rate_that_is_set_as_lightnings_tuner_does_is_used(small_file):
    model = StockLSTM(hidden_size=4, schedule=None)
    model.hparams.learning_rate = 0.25
    assert rates_of(model, small_file) == [0.25, 0.25, 0.25]


class ScaledFloat32(MixedPrecision):
    def autocast_context_manager(self):
        return torch.autocast("cpu", enabled=False)


def test_clipping_under_a_loss_scaler_equals_clipping_without(small_file):
    model = StockLSTM(hidden_size=8, num_features=36, num_classes=3)

    def first_moments(plugins):
        trainer = plain_trainer(max_steps=1, gradient_clip_val=1e-3, plugins=plugins, limit_val_batches=0)
        trainer.fit(copy.deepcopy(model), StockDataModule(small_file, shuffle=False))
        return torch.cat([state["exp_avg"].flatten() for state in trainer.optimizers[0].state.values()])

    unscaled = first_moments([])
    assert unscaled.norm() == pytest.approx(0.1 * 1e-3, rel=1e-3)
    torch.testing.assert_close(unscaled, first_moments([ScaledFloat32("16-mixed", "cpu")]), atol=1e-9, rtol=1e-4)
