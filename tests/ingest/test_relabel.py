"""Other labels come from the cached table, and give the table that a fresh conversion would."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import feature_frame, price_frame, saved, table_of

from stocklstm import StockDataModule
from stocklstm.ingest import external_sort

RANK = {"target": "rank"}


def prices():
    frame = price_frame(stocks=6, periods=60, exits=3).assign(peek=lambda frame: frame.ret.shift(-1).fillna(0))
    return frame[(frame.id < 2) | (frame.date > "2001-01-10")]  # the first dates have too few stocks for terciles


def features(**columns):
    frame = feature_frame().astype({"cumret_5d_y": float})
    frame.loc[::7, "cumret_5d_y"] = np.nan
    return frame.assign(cumret_5d_y=frame.cumret_5d_y - 1, **columns)


@pytest.mark.parametrize(
    ("frame", "first", "second", "is_relabelled"),
    [
        (prices(), {}, RANK, True),
        (prices(), {"target": "return"}, {}, True),
        (prices(), {"quantiles": 2}, {"thresholds": [-0.01, 0.01]}, True),
        (prices(), {"min_price": 19, "horizon": 1, "extra_features": ["peek"]}, {"quantiles": 4}, True),
        (prices(), {"extra_features": ["ret"]}, RANK, False),
        (features(), {}, {"target": "return"}, True),
        (features(forward_return=lambda frame: frame.x / 50), {}, RANK, True),
        (features(peek=lambda frame: frame.cumret_5d_y), {}, RANK, True),
        (features().replace({"cumret_5d_y": {np.nan: -99}}), {}, RANK, True),
        (features(forward_return=0.01).replace({"cumret_5d_y": {np.nan: -99}}), {}, RANK, True),
        (features(), RANK, {}, False),
    ],
)
def test_new_labels_give_the_table_of_a_fresh_conversion(monkeypatch, capsys, frame, first, second, is_relabelled):
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 4000)
    path = saved(frame)
    table_of(path, **first)
    kept = {key: value for key, value in first.items() if key not in ("target", "quantiles")}
    capsys.readouterr()
    found = table_of(path, **kept, **second)
    assert ("Converting" not in capsys.readouterr().out) == is_relabelled

    fresh = table_of(path, cache_dir="fresh", **kept, **second)
    assert sorted(found.warnings) == sorted(fresh.warnings)
    assert replace(found, folder=fresh.folder, warnings=fresh.warnings, parquet_bytes=fresh.parquet_bytes) == fresh
    np.testing.assert_array_equal(found.index, fresh.index)
    pd.testing.assert_frame_equal(pd.read_parquet(found.parquet), pd.read_parquet(fresh.parquet))


def test_ranks_and_returns_share_a_table_and_all_targets_share_the_panel(capsys):
    path = saved(price_frame())
    panel = StockDataModule(path).windows().panel
    capsys.readouterr()
    assert StockDataModule(path, **RANK).windows().panel.equal(panel)
    assert "Scaling" not in capsys.readouterr().err
    assert table_of(path, target="return").folder == table_of(path, **RANK).folder


def test_a_changed_file_or_reading_option_is_converted(capsys):
    path = saved(prices())
    table_of(path)
    table_of(path, horizon=2, **RANK)
    saved(prices()[:-1])
    table_of(path, **RANK)
    assert capsys.readouterr().out.count("Converting") == 3
