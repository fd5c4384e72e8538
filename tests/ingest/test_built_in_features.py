"""The features that are built from prices."""

import re
from functools import cache, partial
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from crsp_frames import stock
from helpers import ROOT, TINY, loaded, price_frame, rows_of, saved, table_of
from hypothesis import given, settings
from hypothesis import strategies as st

import stocklstm
from stocklstm import StockDataModule, UserError
from stocklstm.ingest.features import BUILT_IN, SETS


def test_features_match_pandas_on_each_stock(legacy):
    rows = rows_of(legacy)
    market = rows.ret.clip(-0.5, 0.5).groupby(rows.date).transform("mean")
    for _, own in rows.groupby("id"):
        price = (1 + own.ret.fillna(0)).cumprod()
        expected = {
            "ret_20": price / price.shift(20) - 1,
            "excess_5": (own.ret - market[own.index]).rolling(5, min_periods=2).mean(),
            "volatility_60": own.ret.rolling(60, min_periods=30).std(),
            "ma_20": price / price.rolling(20, min_periods=10).mean() - 1,
            "from_high_250": price / price.rolling(250, min_periods=125).max() - 1,
            "size": np.log(own.market_cap) - np.log(rows.market_cap).groupby(rows.date).transform("mean")[own.index],
        }
        np.testing.assert_allclose(own[list(expected)], pd.DataFrame(expected), atol=1e-6)


def test_a_split_moves_no_feature():
    def features(split):
        price = 80 / split
        columns = {"PRC": price, "OPENPRC": price * 0.99, "ASKHI": price * 1.02, "BIDLO": price * 0.97}
        frame = stock(1, 80, 0.0, **columns, VOL=500 * split, SHROUT=1000 * split, CFACPR=split[-1] / split)
        return rows_of(frame)[list(BUILT_IN)]

    pd.testing.assert_frame_equal(features(np.repeat([1, 2], 40)), features(np.ones(80)), atol=1e-6)


def dates_and_panel(frame, scaling):
    data = loaded(StockDataModule(saved(frame), split="none", scaling=scaling, min_price=15))
    return pd.read_parquet(data.samples.table.parquet).date.astype(str), data.windows().panel.numpy().copy()


@pytest.fixture
def unaltered(legacy):
    """It converts the file once for each scaling, and not for each example."""
    return cache(partial(dates_and_panel, legacy))


@settings(max_examples=8)
@given(day=st.integers(5, 290), delete=st.booleans(), scaling=st.sampled_from(["rank", "none"]))
def test_the_future_changes_no_feature(legacy, unaltered, day, delete, scaling):
    cut = sorted(legacy.date.unique())[day]
    future = legacy.date > cut
    altered = legacy.copy()
    for column in ("RET", "PRC", "VOL", "SHROUT", "OPENPRC", "ASKHI", "BIDLO"):
        altered.loc[future, column] = (legacy.date.str[-2:] + legacy.PERMNO.str[-1]).radd("0.")[future]
    altered["CFACPR"] = altered["CFACSHR"] = "3"  # a later split rewrites the factors of all earlier rows

    dates, panel = dates_and_panel(legacy[~future] if delete else altered, scaling)
    true_dates, true_panel = unaltered(scaling)
    np.testing.assert_array_equal(panel[dates <= cut], true_panel[true_dates <= cut])


def test_fewer_columns_give_fewer_features_and_say_so(legacy):
    assert len(table_of(legacy).features) == 36
    table = table_of(legacy[["PERMNO", "date", "RET"]])
    assert len(table.features) == 24
    assert "turnover" in table.warnings[-1]
    with pytest.raises(UserError, match="'size' needs a column for market_cap"):
        table_of(legacy[["PERMNO", "date", "RET"]], features=["size"])


def test_users_pick_features_and_add_their_own(legacy):
    frame = legacy.assign(book=legacy.PERMNO)
    assert table_of(frame, features=["ma_5", "book"]).features == ["ma_5", "book"]
    assert table_of(frame, extra_features=["book"], exclude=["size"]).features == [*list(BUILT_IN)[:-1], "book"]


def test_an_extra_column_wins_over_a_built_in_of_its_name_in_any_file():
    prices = price_frame().assign(size=lambda f: f.id + 0.5)
    assert rows_of(prices, extra_features=["size"])["size"].tolist() == prices["size"].tolist()
    assert "is the built-in one" in " ".join(table_of(prices).warnings)
    run = stocklstm.fit(None, TINY | {"data.path": saved(prices), "data.extra_features": [5]})
    shorter = stocklstm.predict(run, prices[prices.date < "2001-04-01"].iloc[:, ::-1])
    np.testing.assert_allclose(shorter.score, stocklstm.predict(run, end="2001-03-31").score, atol=1e-6)
    with pytest.raises(UserError, match="no column 'size'"):
        stocklstm.predict(run, prices.drop(columns="size"))


def test_the_docs_list_each_feature():
    listed = re.findall(
        r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs/features.md").read_text("utf-8").split("## Slower")[0], re.MULTILINE
    )
    assert listed == [(name, feature.meaning) for name, feature in chain(*(each.items() for each in SETS.values()))]
