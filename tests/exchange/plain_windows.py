"""A small synthetic feature table, and its windows as a plain script would cut them."""

import numpy as np
import torch
from helpers import feature_frame

FRAME = feature_frame([120] * 4).assign(row=lambda frame: np.sin(frame.row) * 9)
TRAIN = FRAME[FRAME.date < "2020-04-15"]
TEST = FRAME[FRAME.date >= "2020-04-15"]


def windows(frame, look_back=21):
    """[windows, look_back, features], stock after stock."""
    stocks = [torch.tensor(stock[["row", "x"]].to_numpy(np.float32)) for _, stock in frame.groupby("PERMNO")]
    return torch.cat([stock.unfold(0, look_back, 1).transpose(1, 2) for stock in stocks])
