import gc
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from processes import OWN_CONSOLE
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from stocklstm import StockDataModule
from stocklstm.config.options import DataOptions
from stocklstm.data.cache import load_table

ROOT = Path(__file__).parent.parent
PROGRAM = [sys.executable, "-m", "stocklstm"]
TINY = {
    "model.hidden_size": 8,
    "model.num_layers": 2,
    "data.batch_size": 256,
    "trainer.max_epochs": 2,
    "trainer.accelerator": "cpu",
    "trainer.precision": "32-true",
}


def words(options):
    return [f"--{key}={value}" for key, value in options.items()]


def feature_frame(lengths=(60, 60, 60), seed=0):
    """A synthetic feature table. The feature `row` numbers the rows, so a window can be traced back."""
    random = np.random.default_rng(seed)
    dates = pd.bdate_range("2020-01-01", periods=max(lengths))
    frame = pd.concat([pd.DataFrame({"PERMNO": 10001 + i, "date": dates[:n]}) for i, n in enumerate(lengths)])
    rows = len(frame)
    return frame.reset_index(drop=True).assign(
        row=np.arange(rows, dtype=float), x=random.normal(size=rows).round(4), cumret_5d_y=random.integers(3, size=rows)
    )


def saved(content, name="data.csv"):
    path = Path(name).absolute()
    if isinstance(content, pd.DataFrame):
        content.to_csv(path, index=False)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def table_of(content, name="data.csv", **options):
    path = content if isinstance(content, Path) else saved(content, name)
    return load_table(DataOptions(path=str(path), **options))


def rows_of(content, **options):
    return pd.read_parquet(table_of(content, **options).parquet)


def loaded(data):
    data.load()
    return data


def unsplit(frame, **options):
    return loaded(StockDataModule(saved(frame), **{"split": "none", "scaling": "none"} | options))


def remove_cache():
    if sys.platform == "win32":  # it keeps a file for as long as a finished run's garbage maps it
        gc.collect()
    shutil.rmtree("stocklstm_cache")


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=tolerance)


def curves(folder):
    """Every scalar in the event files, as written: nothing is hidden by TensorBoard's own clean-up."""
    found = defaultdict(list)
    for file in sorted(Path(folder).glob("events.out.*"), key=lambda file: file.stat().st_mtime_ns):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    found[value.tag].append((event.step, value.simple_value))
    return {tag: sorted(points) for tag, points in found.items()}


def start(*args, **options):
    command = [*PROGRAM, *map(str, args)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **OWN_CONSOLE, **options
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=200)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def price_frame(frequency="B", stocks=12, periods=120, seed=0, exits=0):
    """Synthetic random walks. The first `exits` stocks leave early, between two dates unless the dates are daily."""
    random, dates, parts = np.random.default_rng(seed), pd.date_range("2001-01-01", periods=periods, freq=frequency), []
    for number in range(stocks):
        own = dates
        if number < exits:
            last = periods - 4 - 11 * number
            own = dates[:last].append(pd.Index([dates[last] - (dates[last] - dates[last - 1]) // 2]).ceil("D"))
            own = dates[: last + 1] if frequency == "B" else own
        ret = random.normal(0, 0.03, len(own)).round(5)
        price = 20 * np.cumprod(1 + ret)
        parts.append(pd.DataFrame({"id": number, "date": own, "ret": ret, "close": price, "shares": number + 1}))
    return pd.concat(parts, ignore_index=True)


def factor_market(stocks, days, seed=0):
    """Synthetic prices that share two factors, and lasting scores that forecast a part of the returns two days on."""
    random = np.random.default_rng(seed)
    signal = pd.DataFrame(random.normal(size=(days + 2, stocks))).ewm(halflife=3).mean().to_numpy()
    signal = signal / signal.std()
    common = random.normal(0, 0.01, (days, 2)) @ random.normal([[1], [0]], [[0.3], [1]], (2, stocks))
    own = random.uniform(0.01, 0.025, stocks) * (random.normal(size=(days, stocks)) + 0.15 * signal[:-2])
    returns = (common + own).round(5)
    columns = {
        "ret": returns,
        "close": random.uniform(20, 90, stocks) * np.cumprod(1 + returns, axis=0),
        "volume": np.exp(random.normal(13, 0.5, (days, stocks))).round(),
        "shares": np.tile(np.exp(random.normal(10, 1, stocks)).round(), (days, 1)),
        "score": signal[2:],
    }
    keys = pd.MultiIndex.from_product([range(stocks), pd.bdate_range("2001-01-01", periods=days)], names=["id", "date"])
    rows = pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, keys).reset_index()
    return rows.drop(columns="score"), rows[["id", "date", "score"]]
