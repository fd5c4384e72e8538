"""The model and the data module in a Trainer of the user's own."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT
from trainers import plain_trainer

import stocklstm
from stocklstm import StockDataModule, StockLSTM, UserError
from stocklstm.config.declaration import option
from stocklstm.config.options import ModelOptions

pytestmark = pytest.mark.filterwarnings("ignore")


def fit_and_save(model, data, **options):
    trainer = plain_trainer(max_epochs=1, **options)
    trainer.fit(model, data)
    trainer.save_checkpoint("plain.ckpt")
    return trainer


def test_a_plain_trainer_fits_reloads_and_predicts(small_file):
    trainer = fit_and_save(StockLSTM(hidden_size=8), StockDataModule(small_file))
    loss = float(trainer.callback_metrics["val_loss"])
    model = StockLSTM.load_from_checkpoint("plain.ckpt", weights_only=True)
    same = StockDataModule(small_file)
    reordered = StockDataModule(pd.read_csv(small_file).drop(columns=["PRC"]).iloc[:, ::-1])
    reloaded = StockDataModule.load_from_checkpoint("plain.ckpt", weights_only=True)
    for data in (same, reordered, reloaded):
        assert plain_trainer().validate(model, data)[0]["val_loss"] == pytest.approx(loss)
    batches = plain_trainer().predict(StockLSTM(hidden_size=8), StockDataModule(small_file), ckpt_path="plain.ckpt")
    np.testing.assert_allclose(torch.cat(batches)[:, 0], stocklstm.predict("plain.ckpt").p_0, atol=1e-6)


def test_a_model_in_memory_keeps_its_scaler_like_a_loaded_one(small_file, capsys):
    frame = pd.read_csv(small_file)
    model = StockLSTM(hidden_size=8)
    fit_and_save(model, StockDataModule(frame))
    late = frame.drop(columns="PRC").query("date > '2024-09-01'").iloc[:, ::-1]
    batches = plain_trainer().predict(model, StockDataModule(late))
    np.testing.assert_allclose(torch.cat(batches)[:, 0], stocklstm.predict("plain.ckpt", late).p_0, atol=1e-6)
    with pytest.raises(UserError, match="no column 'gap'"):
        plain_trainer().predict(model, StockDataModule(late.drop(columns="gap")))
    plain_trainer().predict(model, StockDataModule(late, look_back=5))
    assert "trained with data.look_back 21, and this data has 5" in "".join(capsys.readouterr())


def test_numpy_and_pandas_arguments_give_a_checkpoint_that_loads(small_file):
    model = StockLSTM(hidden_size=np.int64(8), learning_rate=np.float64(0.01), head_sizes=np.array([4]))
    data = StockDataModule(small_file, batch_size=np.int64(500), features=pd.Index(["gap", "ret_1"]), exclude=("gap",))
    fit_and_save(model, data)
    assert len(stocklstm.predict("plain.ckpt")) == len(data.samples.all_end_rows())


def test_batch_first_input_is_told_of(small_file):
    model = StockLSTM(hidden_size=8)
    plain_trainer(max_steps=1, limit_val_batches=0).fit(model, StockDataModule(small_file))
    with pytest.warns(UserWarning, match=r"trained on 21 days, and got \[64, 21, 36\]") as caught:
        model(torch.zeros(64, 21, 36))
    assert caught[0].filename == __file__
    with pytest.raises(UserError, match="with 36 features"):
        model(torch.zeros(64, 36, 21))
    with pytest.raises(UserError, match="time-major"):
        plain_trainer().fit(model, [(torch.zeros(64, 21, 36), torch.zeros(64))])
    with warnings.catch_warnings(action="error"):
        model(torch.zeros(21, 21, 36))
        model(torch.zeros(25, 21, 36), 5)


def test_a_new_option_reaches_the_network_and_the_checkpoint(small_file, monkeypatch):
    policy = ModelOptions.declared()["model.dropout"].policy

    @dataclass(frozen=True)
    class MoreOptions(ModelOptions):
        heads: int = option(2, "An option that StockLSTM has never heard of.", policy, least=1)

    monkeypatch.setattr("stocklstm.model.module.ModelOptions", MoreOptions)
    assert StockLSTM().hparams.heads == 2
    with pytest.raises(UserError, match=r"model\.heads is 0"):
        StockLSTM(heads=0)
    fit_and_save(
        StockLSTM(hidden_size=4, num_layers=1, heads=np.int64(5)), StockDataModule(small_file), limit_val_batches=0
    )
    assert StockLSTM.load_from_checkpoint("plain.ckpt", weights_only=True).network.options.heads == 5


def test_every_stored_runs_checkpoint_loads():
    files = list(ROOT.glob("tests/stored/**/last.ckpt"))
    assert files
    for file in files:
        stored = torch.load(file, weights_only=True)["hyper_parameters"]
        model = StockLSTM.load_from_checkpoint(file, weights_only=True)
        assert {name: model.hparams[name] for name in stored} == stored


def test_an_unknown_option_is_refused_with_a_suggestion():
    with pytest.raises(UserError, match=r"no option 'hiden_size'\. Did you mean 'hidden_size'"):
        StockLSTM(hiden_size=4)


class Named(StockLSTM):
    def __init__(self, nickname, **options):
        super().__init__(**options)


def test_a_subclasss_checkpoint_loads_as_itself_and_as_the_base_class(small_file):
    fit_and_save(Named("mine", hidden_size=4), StockDataModule(small_file), limit_val_batches=0)
    itself = Named.load_from_checkpoint("plain.ckpt", weights_only=True)
    base = StockLSTM.load_from_checkpoint("plain.ckpt", weights_only=True)
    assert dict(itself.hparams) == dict(base.hparams, nickname="mine")
    assert "nickname" not in base.hparams
    assert base.lstm.hidden_size == 4
