"""Each peer's own training loop on the same 3 x 72 LSTM: python -m benchmarks.peers.loops NAME ARRAYS DEVICE.

All get 21 x 36 windows, batches of 1,024, data that is already scaled and in float32, and no validation, logger,
progress bar or checkpoints. They get only the first 100 stocks, which spares their indexes. They forecast a number
where we classify, which changes only the last layer.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.baselines import BATCH, LOOK_BACK, turn_on

STOCKS = 100
FEATURES = [f"x{i}" for i in range(36)]
FOREVER = 10**6


def long_frame(path: str) -> pd.DataFrame:
    arrays = np.load(path)
    lengths = np.diff(arrays["starts"][: STOCKS + 1])
    frame = pd.DataFrame(arrays["x"][: lengths.sum()], columns=FEATURES)
    frame = frame.assign(stock=np.repeat(np.arange(len(lengths)), lengths), y=arrays["y"][: len(frame)].astype("f4"))
    return frame.assign(day=frame.groupby("stock").cumcount())


def quiet(device: str) -> dict[str, Any]:
    off = dict.fromkeys(("logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"), False)
    return off | {"accelerator": device, "devices": 1}


def qlib(frame: pd.DataFrame, device: str) -> None:
    from qlib.contrib.model.pytorch_lstm_ts import LSTM
    from qlib.data.dataset import TSDataSampler
    from qlib.model.utils import ConcatDataset

    dates = pd.Timestamp("2000-01-01") + pd.to_timedelta(frame.day, "D")
    index = pd.MultiIndex.from_arrays([dates, frame.stock.astype(str)], names=["datetime", "instrument"])
    table = frame[[*FEATURES, "y"]].set_axis(index).sort_index()
    sampler = TSDataSampler(table, dates.min(), dates.max(), LOOK_BACK, fillna_type="none", dtype=np.float32)
    sampler.config(fillna_type="ffill+bfill")  # as its fit does
    model = LSTM(d_feat=36, hidden_size=72, num_layers=3, batch_size=BATCH, GPU=0 if device == "cuda" else -1)
    weighted = ConcatDataset(sampler, np.ones(len(sampler), np.float32))
    for _ in range(FOREVER):
        model.train_epoch(torch.utils.data.DataLoader(weighted, BATCH, shuffle=True, drop_last=True))


def darts(frame: pd.DataFrame, device: str) -> None:
    from darts import TimeSeries
    from darts.models import BlockRNNModel

    stocks = [stock for _, stock in frame.groupby("stock") if len(stock) > LOOK_BACK]
    targets, covariates = (
        [TimeSeries.from_values(stock[names].to_numpy()) for stock in stocks] for names in (["y"], FEATURES[1:])
    )
    shape = {"model": "LSTM", "hidden_dim": 72, "n_rnn_layers": 3}
    model = BlockRNNModel(LOOK_BACK, 1, **shape, batch_size=BATCH, n_epochs=FOREVER, pl_trainer_kwargs=quiet(device))
    model.fit(targets, past_covariates=covariates, dataloader_kwargs={"drop_last": True})


def neuralforecast(frame: pd.DataFrame, device: str) -> None:
    from neuralforecast import NeuralForecast
    from neuralforecast.models import LSTM

    shape = {"encoder_n_layers": 3, "encoder_hidden_size": 72, "decoder_layers": 1, "hist_exog_list": FEATURES[1:]}
    batches = {"batch_size": 8, "windows_batch_size": BATCH, "max_steps": FOREVER, "val_check_steps": FOREVER}
    model = LSTM(h=1, input_size=LOOK_BACK, scaler_type="identity", **shape, **batches, **quiet(device))
    NeuralForecast([model], freq=1).fit(frame.rename(columns={"stock": "unique_id", "day": "ds"}))


def pytorch_forecasting(frame: pd.DataFrame, device: str) -> None:
    import lightning
    from pytorch_forecasting import RecurrentNetwork, TimeSeriesDataSet

    # Its recurrent network takes covariates only as known ones, and adds a decoder step to the encoder's.
    columns = {"time_varying_unknown_reals": ["y"], "time_varying_known_reals": FEATURES[1:]}
    unscaled = {"target_normalizer": None, "scalers": dict.fromkeys(FEATURES[1:])}
    dataset = TimeSeriesDataSet(
        frame, "day", "y", ["stock"], max_encoder_length=LOOK_BACK, max_prediction_length=1, **columns, **unscaled
    )
    model = RecurrentNetwork.from_dataset(dataset, hidden_size=72, rnn_layers=3, dropout=0.0, optimizer="adam")
    lightning.Trainer(max_epochs=-1, **quiet(device)).fit(model, dataset.to_dataloader(batch_size=BATCH))


PEERS: dict[str, Callable[[pd.DataFrame, str], None]] = {
    "Qlib": qlib,
    "Darts": darts,
    "NeuralForecast": neuralforecast,
    "PyTorch Forecasting": pytorch_forecasting,
}

if __name__ == "__main__":
    name, path, device = sys.argv[1:]
    turn = turn_on(device)
    register_optimizer_step_post_hook(lambda *_: turn.step(BATCH))
    PEERS[name](long_frame(path), device)
