"""Each peer's own training loop on the same 3 x 72 LSTM: python -m benchmarks.peers.loops NAME ARRAYS DEVICE.

All get 21 x 36 windows, batches of 1,024, data that is already scaled and in float32, and no validation, logger,
progress bar or checkpoints. They get only the first 100 stocks, which keeps their indexes small. They forecast a
number where we classify, which changes only the last layer.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.baselines import BATCH_SIZE, FEATURES, LAYERS, LOOK_BACK, UNITS, turn_on

STOCKS = 100
FEATURE_NAMES = [f"x{number}" for number in range(FEATURES)]
COVARIATES = FEATURE_NAMES[1:]  # a forecasting library also reads the target's past, which makes 36 inputs again
FOREVER = 10**6


def long_frame(path: str) -> pd.DataFrame:
    """A row for each stock and day."""
    arrays = np.load(path)
    lengths = np.diff(arrays["starts"][: STOCKS + 1])
    rows = lengths.sum()
    frame = pd.DataFrame(arrays["x"][:rows], columns=FEATURE_NAMES)
    frame["stock"] = np.repeat(np.arange(len(lengths)), lengths)
    frame["y"] = arrays["y"][:rows].astype(np.float32)
    frame["day"] = frame.groupby("stock").cumcount()
    return frame


def trainer_options(device: str) -> dict[str, Any]:
    return {
        "accelerator": device,
        "devices": 1,
        "logger": False,
        "enable_progress_bar": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
    }


def qlib(frame: pd.DataFrame, device: str) -> None:
    from qlib.contrib.model.pytorch_lstm_ts import LSTM
    from qlib.data.dataset import TSDataSampler
    from qlib.model.utils import ConcatDataset

    dates = pd.Timestamp("2000-01-01") + pd.to_timedelta(frame.day, "D")
    index = pd.MultiIndex.from_arrays([dates, frame.stock.astype(str)], names=["datetime", "instrument"])
    table = frame[[*FEATURE_NAMES, "y"]].set_axis(index).sort_index()
    sampler = TSDataSampler(table, dates.min(), dates.max(), LOOK_BACK, fillna_type="none", dtype=np.float32)
    sampler.config(fillna_type="ffill+bfill")  # as its fit does
    weighted = ConcatDataset(sampler, np.ones(len(sampler), np.float32))
    gpu = 0 if device == "cuda" else -1
    model = LSTM(d_feat=FEATURES, hidden_size=UNITS, num_layers=LAYERS, batch_size=BATCH_SIZE, GPU=gpu)
    for _ in range(FOREVER):
        model.train_epoch(torch.utils.data.DataLoader(weighted, BATCH_SIZE, shuffle=True, drop_last=True))


def darts(frame: pd.DataFrame, device: str) -> None:
    from darts import TimeSeries
    from darts.models import BlockRNNModel

    stocks = [stock for _, stock in frame.groupby("stock") if len(stock) > LOOK_BACK]
    targets = [TimeSeries.from_values(stock[["y"]].to_numpy()) for stock in stocks]
    covariates = [TimeSeries.from_values(stock[COVARIATES].to_numpy()) for stock in stocks]
    model = BlockRNNModel(
        input_chunk_length=LOOK_BACK,
        output_chunk_length=1,
        model="LSTM",
        hidden_dim=UNITS,
        n_rnn_layers=LAYERS,
        batch_size=BATCH_SIZE,
        n_epochs=FOREVER,
        pl_trainer_kwargs=trainer_options(device),
    )
    model.fit(targets, past_covariates=covariates, dataloader_kwargs={"drop_last": True})


def neuralforecast(frame: pd.DataFrame, device: str) -> None:
    from neuralforecast import NeuralForecast
    from neuralforecast.models import LSTM

    model = LSTM(
        h=1,
        input_size=LOOK_BACK,
        hist_exog_list=COVARIATES,
        scaler_type="identity",
        encoder_n_layers=LAYERS,
        encoder_hidden_size=UNITS,
        decoder_layers=1,
        batch_size=8,  # the stocks from which a batch's windows are drawn
        windows_batch_size=BATCH_SIZE,
        max_steps=FOREVER,
        val_check_steps=FOREVER,
        **trainer_options(device),
    )
    NeuralForecast([model], freq=1).fit(frame.rename(columns={"stock": "unique_id", "day": "ds"}))


def pytorch_forecasting(frame: pd.DataFrame, device: str) -> None:
    import lightning
    from pytorch_forecasting import RecurrentNetwork, TimeSeriesDataSet

    # Its recurrent network takes covariates only as known ones, and adds a decoder step to the encoder's.
    dataset = TimeSeriesDataSet(
        frame,
        time_idx="day",
        target="y",
        group_ids=["stock"],
        max_encoder_length=LOOK_BACK,
        max_prediction_length=1,
        time_varying_unknown_reals=["y"],
        time_varying_known_reals=COVARIATES,
        target_normalizer=None,
        scalers=dict.fromkeys(COVARIATES, None),
    )
    model = RecurrentNetwork.from_dataset(dataset, hidden_size=UNITS, rnn_layers=LAYERS, dropout=0.0, optimizer="adam")
    trainer = lightning.Trainer(max_epochs=-1, **trainer_options(device))
    trainer.fit(model, dataset.to_dataloader(batch_size=BATCH_SIZE))


PEERS: dict[str, Callable[[pd.DataFrame, str], None]] = {
    "Qlib": qlib,
    "Darts": darts,
    "NeuralForecast": neuralforecast,
    "PyTorch Forecasting": pytorch_forecasting,
}


def main(name: str, path: str, device: str) -> None:
    turn = turn_on(device)
    register_optimizer_step_post_hook(lambda *_: turn.step(BATCH_SIZE))  # so that no peer's loop has to be changed
    PEERS[name](long_frame(path), device)


if __name__ == "__main__":
    main(*sys.argv[1:])
