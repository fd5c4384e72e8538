"""A feature that is the future is refused by name, and an honest one is not. All markets here are synthetic."""

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, loaded, price_frame, saved, table_of

import stocklstm
from stocklstm import StockDataModule, UserError
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample
from stocklstm.ingest import external_sort, future, leak_tests


def returns(days=900, stocks=15, seed=0, frequency="B"):
    """Returns as [dates, stocks], with a market in them, and a volatility that moves."""
    random = np.random.default_rng(seed)
    volatility = np.exp(0.4 * np.sin(np.arange(days) / 50))[:, None] * random.uniform(0.01, 0.02, stocks)
    values = volatility * (random.normal(size=(days, stocks)) + 0.7 * random.normal(size=(days, 1)))
    return pd.DataFrame(values, pd.date_range("2001-01-01", periods=days, freq=frequency))


def ahead(ret, days):
    return ret.rolling(days).sum().shift(-days)


def terciles(ret, days):
    return np.ceil(ahead(ret, days).rank(axis=1, pct=True) * 3) - 1


def noisy(values):
    return values + np.nanstd(values) * np.random.default_rng(1).normal(size=values.shape)


def of_the_month(ret, later):
    months = ret.index.to_period("M")
    return ret.groupby(months).sum().shift(-later).loc[months].set_axis(ret.index)


def long_file(ret, columns, name="data.parquet"):
    """Save columns that are [dates, stocks], or series of the whole market."""
    rows = {"id": np.tile(ret.columns, len(ret)), "date": ret.index.repeat(ret.shape[1])}
    for column, values in columns.items():
        rows[column] = np.broadcast_to(np.asarray(values, float).reshape(len(ret), -1), ret.shape).ravel()
    path = saved("", name)
    pd.DataFrame(rows).to_parquet(path)
    return path


def refused(kind, ret, features):
    """Return the features that the doubt names, in a file of this kind."""
    if kind == "prices":
        table = table_of(long_file(ret, {"ret": ret} | features), features=list(features))
    else:
        beside = {"forward_return": {"forward_return": ahead(ret, 5)}, "past return": {"past": ret}, "classes": {}}
        table = table_of(long_file(ret, features | beside[kind] | {"cumret_5d_y": terciles(ret, 5)}))
    findings = " ".join(doubt.finding for doubt in table.doubts)
    return {name for name in table.features if f"The feature {name!r}" in findings}


def honest(ret):
    random = np.random.default_rng(2)
    market = ret.mean(axis=1)
    return {f"past_{days}": ret.rolling(days).sum() for days in (2, 5, 20, 250)} | {
        "yesterday": ret.shift(1),
        "level": np.exp(ret.cumsum()),
        "risk": ret.rolling(20).std(),
        "last_month": of_the_month(ret, -1),
        "walk": random.normal(size=ret.shape).cumsum(axis=0),
        "seldom": random.random(len(ret)) < 0.02,
        "vix": market.rolling(20).std(),
        "market_level": market.cumsum(),
        "trend": np.arange(len(ret)),
    }


KINDS = ["prices", "forward_return", "past return", "classes"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_future_is_named_and_nothing_else(kind):
    ret = returns()
    leaks = {
        "this_month": of_the_month(ret, 0),
        "next_month": of_the_month(ret, 1),
        "sign": np.sign(ahead(ret, 60)),
        "rank": ahead(ret, 120).rank(axis=1),
        "noisy": noisy(ahead(ret, 20)),
        "noisy_day": noisy(ret.shift(-30)),
        "centred_mean": ret.cumsum().rolling(21, center=True).mean() - ret.cumsum(),
    }
    for days in (1, 3, 20, 250):
        later_price = np.exp(ret.cumsum()).shift(-days)
        leaks |= {f"over_{days}": ahead(ret, days), f"on_{days}": ret.shift(-days), f"price_in_{days}": later_price}
        if kind != "classes":  # a date's terciles say nothing of the market
            leaks[f"market_over_{days}"] = ahead(ret.mean(axis=1), days)
    assert refused(kind, ret, leaks | honest(ret)) == set(leaks)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("days", "stocks"), [(40, 5), (60, 100), (300, 3), (300, 20)])
def test_honest_features_pass_in_small_files_and_with_bounce(kind, days, stocks):
    ret = returns(days, stocks, seed=days + stocks)
    assert refused(kind, ret, honest(ret)) == set()
    side = np.random.default_rng(3).choice([-1, 1], (days + 1, stocks))
    bouncing = ret + 0.02 * np.diff(side, axis=0)
    assert refused(kind, bouncing, honest(bouncing) | {"side": side[1:]}) == set()


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_signal_of_a_quarter_passes(kind):
    ret = returns()
    forward = ahead(ret, 5)
    signal = 0.25 * forward / np.nanstd(forward) + 0.97 * np.random.default_rng(4).normal(size=ret.shape)
    assert refused(kind, ret, {"signal": signal, "traded_later": signal.shift(-1)}) == set()


@pytest.mark.parametrize("signal", [0, 0.15, 0.45])
def test_the_synthetic_sample_passes(tmp_path, signal):
    write_sample(tmp_path / "sample.parquet", Market(stocks=30, days=600, signal=signal))
    assert table_of(tmp_path / "sample.parquet").doubts == []


def test_monthly_rows():
    ret = returns(72, 40, frequency="ME")
    leaks = {"next": ret.shift(-1), "year": ahead(ret, 12), "market": ret.mean(axis=1).shift(-1)}
    assert refused("prices", ret, leaks | honest(ret)) == set(leaks)


def test_another_label_is_found_under_any_name_but_not_the_twin_of_a_merge():
    ret = returns(200, 10)
    other = np.random.default_rng(5).normal(size=ret.shape)
    assert refused("classes", ret, {"copy": other, "surprise_y": other}) == {"copy"}
    assert refused("classes", ret, {"size_x": other, "size_y": other}) == set()


@pytest.mark.parametrize("is_joined", [False, True])
def test_the_fix_works_for_own_and_joined_columns(command, is_joined):
    ret = returns(200, 10)
    columns = {"later on": ahead(ret, 10), "risk": ret.abs()}
    words = ["prepare", f"--data.path={long_file(ret, {'ret': ret} | ({} if is_joined else columns))}"]
    if is_joined:
        words.append(f"--data.join=[{long_file(ret, columns, 'side.parquet')}]")
    else:
        words.append("--data.extra_features=[later on,risk]")
    error = command(*words, status=2)
    assert "The feature 'later on' looks like the future" in error and "--data.exclude+=later on" in error
    assert "later on" not in command(*words, "--data.exclude+=later on").partition("Left out")[0]
    assert "Taken on as the doubt `future`" in command(*words, "--data.accept=[future]")


def test_the_markets_future_joined_by_date():
    ret = returns(400, 10)
    market = ret.mean(axis=1)
    side = pd.DataFrame({"date": ret.index, "outlook": ahead(market, 5), "vix": market.rolling(20).std()})
    options = {"path": long_file(ret, {"ret": ret}), "join": [str(saved(side))]}
    with pytest.raises(UserError, match=r"'outlook' looks like the future.*the market's mean"):
        StockDataModule(**options).load()
    assert "vix" in loaded(StockDataModule(**options, exclude=["outlook"])).samples.features


def test_a_file_without_labels_is_predicted():
    ret = returns(100, 5)
    path = long_file(ret, {"x": ret, "cumret_5d_y": terciles(ret, 5)})
    run = stocklstm.fit(None, TINY | {"data.path": path, "data.split": "none", "trainer.max_epochs": 1})
    assert len(stocklstm.predict(run, long_file(ret, {"x": ret}, "new.parquet"))) == 5 * 80


def test_the_sample_does_not_depend_on_the_chunks(monkeypatch):
    monkeypatch.setattr(future, "_BLOCK_ROWS", 100)
    ret = returns(700, 20)
    path = long_file(ret, {"x": noisy(ahead(ret, 5)), "z": noisy(ret.shift(-12)), "cumret_5d_y": terciles(ret, 5)})
    (whole,) = table_of(path).doubts
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 20_000)
    assert table_of(path, cache_dir="chunks").doubts == [whole]


def test_ranks_agree_with_pandas():
    values = np.random.default_rng(6).choice([np.nan, -1, 0, 0, 0.5, 7], 200)
    expected = pd.Series(values).rank()
    np.testing.assert_allclose(
        leak_tests._ranks(values), (expected - expected.mean()) / expected.std(ddof=0), atol=1e-6
    )


def test_a_later_volatility_is_the_future_and_an_earlier_one_is_not():
    prices = price_frame(stocks=10, periods=300)
    prices["ret"] *= 1 + prices.id  # so that an honest volatility foretells much
    prices["past"] = prices.groupby("id").ret.transform(lambda returns: returns.rolling(10).std())
    prices["later"] = prices.groupby("id").past.shift(-10)
    prices["next_size"] = prices.groupby("id").ret.shift(-1).abs()
    (doubt,) = table_of(prices, features=["past", "later", "next_size"]).doubts
    assert "--data.exclude+=later --data.exclude+=next_size." in doubt.fix
    assert "'past'" not in doubt.finding
    assert "the size of the return 10 days later" in doubt.finding
