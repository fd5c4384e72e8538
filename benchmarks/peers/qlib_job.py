"""Qlib from a price file to test scores: python -m benchmarks.peers.qlib_job MODEL PRICES VAL TEST SECONDS.

The settings are those of Qlib's examples/benchmarks for Alpha158, with our label and dates, and this machine's cores.
It writes into the current folder, and prints a JSON line: its formulas, the seconds that its engine took for them, and
each file of scores with the seconds from the start at which it could have been had.
"""

import copy
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import qlib
from qlib.contrib.data.handler import Alpha158
from qlib.data.dataset import DatasetH, TSDatasetH
from qlib.data.dataset.loader import QlibDataLoader

CORES = os.cpu_count()
FIELDS = ("open", "high", "low", "close", "volume")
DAYS_TO_LABELS_END = 6
LABEL = f"Ref($close, -{DAYS_TO_LABELS_END}) / Ref($close, -1) - 1"
LSTM_INPUTS = (
    "RESI5 WVMA5 RSQR5 KLEN RSQR10 CORR5 CORD5 CORR10 ROC60 RESI10 VSTD5 RSQR60 CORR60 WVMA60 STD5 RSQR20 CORD60 "
    "CORD10 CORR20 KLOW"
)
SNAPSHOTS = 3  # of the LSTM's weights, at equal times

Segments = dict[str, tuple[str, str]]
Scores = list[tuple[float, pd.Series]]


class TimeIsUp(Exception):
    pass


def seconds_so_far() -> float:
    return time.time() - psutil.Process().create_time()


def write_qlibs_files(path: str, folder: Path) -> list[str]:
    """Store a CSV of ticker, date and FIELDS, in which 0 is a blank, in Qlib's format. Return its dates."""
    prices = pd.read_csv(path, usecols=["ticker", "date", *FIELDS], keep_default_na=False, na_values=[""])
    prices["day"], dates = pd.factorize(prices["date"].str[:10], sort=True)
    spans = []
    for ticker, rows in prices.groupby("ticker"):
        first, last = rows["day"].min(), rows["day"].max()
        by_day = rows.drop_duplicates("day").set_index("day").reindex(range(first, last + 1))
        own = folder / "features" / ticker.lower()
        own.mkdir(parents=True)
        for field in FIELDS:
            np.append(first, by_day[field].replace(0, np.nan)).astype("<f4").tofile(own / f"{field}.day.bin")
        spans.append(f"{ticker}\t{dates[first]}\t{dates[last]}")
    for name, lines in (("calendars/day.txt", dates), ("instruments/all.txt", spans)):
        (folder / name).parent.mkdir()
        (folder / name).write_text("\n".join(lines))
    return list(dates)


def purged_segments(dates: list[str], val_start: str, test_start: str) -> Segments:
    val, test = np.searchsorted(dates, [val_start, test_start])
    return {
        "train": (dates[0], dates[val - DAYS_TO_LABELS_END - 1]),
        "valid": (dates[val], dates[test - DAYS_TO_LABELS_END - 1]),
        "test": (dates[test], dates[-1]),
    }


def alpha158(segments: Segments, **processors: Any) -> Alpha158:
    first, last = segments["train"]
    return Alpha158(
        "all", first, segments["test"][1], fit_start_time=first, fit_end_time=last, label=[LABEL], **processors
    )


def lightgbm(segments: Segments, most_seconds: float) -> Scores:
    from qlib.contrib.model.gbdt import LGBModel

    dataset = DatasetH(alpha158(segments), segments)
    model = LGBModel(
        colsample_bytree=0.8879,
        learning_rate=0.2,
        subsample=0.8789,
        lambda_l1=205.6999,
        lambda_l2=580.9768,
        max_depth=8,
        num_leaves=210,
        num_threads=CORES,
    )
    model.fit(dataset)
    scores = model.predict(dataset)
    return [(seconds_so_far(), scores)]


def lstm(segments: Segments, most_seconds: float) -> Scores:
    """Train until the time is up, and then score the weights of a few moments."""
    from qlib.contrib.model.pytorch_lstm_ts import LSTM

    def step(name: str, group: str, **more: Any) -> dict[str, Any]:
        return {"class": name, "kwargs": {"fields_group": group, **more}}

    for_inputs = [
        step("FilterCol", "feature", col_list=LSTM_INPUTS.split()),
        step("RobustZScoreNorm", "feature", clip_outlier=True),
        step("Fillna", "feature"),
    ]
    for_labels = [step("DropnaLabel", "label"), step("CSRankNorm", "label")]
    handler = alpha158(segments, infer_processors=for_inputs, learn_processors=for_labels)
    dataset = TSDatasetH(handler=handler, segments=segments, step_len=20)
    model = LSTM(d_feat=20, lr=1e-3, metric="loss", batch_size=800, early_stop=10, n_jobs=CORES, seed=0)

    moments = list(np.linspace(seconds_so_far(), most_seconds, SNAPSHOTS + 1)[1:])
    snapshots = []

    def take_snapshot(*_: Any) -> None:
        if seconds_so_far() >= moments[0]:
            moments.pop(0)
            snapshots.append((seconds_so_far(), copy.deepcopy(model.LSTM_model.state_dict())))
        if not moments:
            raise TimeIsUp

    hook = model.LSTM_model.register_forward_pre_hook(take_snapshot)
    with suppress(TimeIsUp):
        model.fit(dataset)
        snapshots.append((seconds_so_far(), model.LSTM_model.state_dict()))
    hook.remove()

    found = []
    for seconds, weights in copy.deepcopy(snapshots):
        started = time.perf_counter()
        model.LSTM_model.load_state_dict(weights)
        scores = model.predict(dataset)
        found.append((seconds + time.perf_counter() - started, scores))
    return found


def main(model: str, prices: str, val_start: str, test_start: str, most_seconds: str) -> None:
    folder = Path(f"qlib_{model}").absolute()
    segments = purged_segments(write_qlibs_files(prices, folder), val_start, test_start)
    tracking = {"uri": f"sqlite:///{folder / 'runs.db'}", "default_exp_name": "job"}
    manager = {"class": "MLflowExpManager", "module_path": "qlib.workflow.expm", "kwargs": tracking}
    qlib.init(provider_uri=str(folder), region="us", kernels=CORES, exp_manager=manager)

    result: dict[str, Any] = {"scores": {}}
    load = QlibDataLoader.load

    def timed_load(loader: QlibDataLoader, *args: Any, **keywords: Any) -> pd.DataFrame:
        started = time.perf_counter()
        frame = load(loader, *args, **keywords)
        result["engine_seconds"] = time.perf_counter() - started
        formulas, names = loader.fields["feature"]
        result["formulas"] = dict(zip(names, formulas, strict=True))
        return frame

    QlibDataLoader.load = timed_load
    for number, (seconds, scores) in enumerate(
        {"lightgbm": lightgbm, "lstm": lstm}[model](segments, float(most_seconds))
    ):
        path = folder / f"scores_{number}.parquet"
        scores.rename("score").rename_axis(index={"datetime": "date", "instrument": "id"}).reset_index().to_parquet(
            path
        )
        result["scores"][str(path)] = seconds
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
