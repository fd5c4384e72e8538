"""`predict`: which rows the model has seen, the day's weights and trades, and data that ends badly."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved
from report_helpers import SMALL, evaluation_json, figures_only, shared_folder  # noqa: F401

import stocklstm
from stocklstm import UserError

PRICES = price_frame(periods=150)
SPLIT = {"data.val_start": "2001-04-02", "data.test_start": "2001-05-15"}


def fit(prices=PRICES, name="data.csv", **options):
    data = {f"data.{key}": value for key, value in options.items()}
    return stocklstm.fit(None, SMALL | SPLIT | {"data.path": saved(prices, name), "data.horizon": 3} | data)


def test_rows_are_marked_and_a_report_leaves_out_those_that_were_seen(command):
    prices = PRICES.assign(id=PRICES.id.map(lambda number: f"={number}" if number % 2 else f"S{number}"))
    run = fit(prices[prices.date < "2001-07-16"], label_lag=2)
    spans = stocklstm.predict(run, prices).groupby("period").date.min().sort_values().dt.strftime("%F").to_dict()
    assert spans == {"train": "2001-01-03", "validation": "2001-04-02", "test": "2001-05-15", "new": "2001-07-16"}

    expected = stocklstm.report(run)
    for name in ("p.parquet", "p.csv"):
        command("predict", "--ckpt_path", run.folder, "--output", name)
    assert "Give the model's --data.horizon" in command("report", "p.csv", "--data.path=data.csv", status=2)
    for found in (
        stocklstm.report("p.parquet", "data.csv"),
        stocklstm.report(stocklstm.predict(run), "data.csv"),
        stocklstm.report("p.csv", "data.csv", overrides={"data.horizon": 3, "data.label_lag": 2}),
    ):
        assert found.method["samples"] == expected.method["samples"]
        assert found.tables["portfolios"].sharpe[0] == pytest.approx(expected.tables["portfolios"].sharpe[0], rel=1e-4)
        assert "trained or validated" in " ".join(found.notes)
    with pytest.raises(UserError, match="none tests the model"):
        stocklstm.report(stocklstm.predict(run, end="2001-05-01"), "data.csv")


def test_an_average_matches_rows_by_stock_and_date():
    """The second run's table has one more row, for a delisting, and so all later stocks lie a row further on."""
    prices = PRICES[(PRICES.id > 0) | (PRICES.date < "2001-06-01")].rename(columns={"id": "PERMNO"})
    delistings = saved("PERMNO,DLSTDT,DLSTCD,DLRET\n0,2001-06-01,552,-0.5\n", "delistings.csv")
    runs = [
        fit(prices),
        stocklstm.fit(
            None, SMALL | SPLIT | {"data.path": "data.csv", "data.horizon": 3, "data.delistings": delistings}
        ),
    ]
    alone = [stocklstm.predict(run).set_index(["id", "date"]).score for run in runs]
    assert len(alone[1]) == len(alone[0]) + 1
    for order in (runs, runs[::-1]):
        average = stocklstm.predict(order).set_index(["id", "date"]).score
        pd.testing.assert_series_equal(average, ((alone[0] + alone[1]) / 2).dropna(), atol=1e-6)


def test_a_rival_with_other_periods_is_refused():
    monthly = stocklstm.fit(None, SMALL | {"data.path": saved(price_frame("ME", periods=60), "monthly.csv")})
    with pytest.raises(UserError, match=r"its rows are days, and those of .*monthly.csv are months"):
        stocklstm.report(monthly, against=fit())


@pytest.fixture(scope="module")
def without_lag(tmp_path_factory):
    with shared_folder(tmp_path_factory):
        return stocklstm.Run(Path.cwd() / fit(label_lag=0))


@pytest.mark.parametrize(
    "rule", [{}, {"top": 2, "hold": 5, "buffer": 0.2}, {"weighting": "score"}, {"weighting": "value"}]
)
def test_the_days_weights_are_the_backtests_holdings_and_need_no_later_row(without_lag, rule):
    run = without_lag
    folder = stocklstm.report(run, output="out", **rule).folder
    holdings = pd.read_parquet(folder / "holdings.parquet")
    held = holdings[holdings.date.astype(str) == "2001-07-02"].set_index("id").weight
    today = stocklstm.predict(run, PRICES[PRICES.date <= "2001-07-02"], start="last", positions=True, **rule)
    assert set(today.date) == {pd.Timestamp("2001-07-02")}
    np.testing.assert_allclose(today.weight, held.reindex(today.id, fill_value=0), atol=1e-5)
    assert evaluation_json(folder)["holdings"] == "holdings.parquet"


@pytest.mark.usefixtures("figures_only")
def test_the_days_weights_are_the_backtests_holdings_where_orders_fail(without_lag):
    prices = PRICES[~(PRICES.id.isin([2, 3, 4]) & PRICES.date.between("2001-06-27", "2001-07-04"))]
    is_locked = prices.id.isin([5, 6, 7, 8]) & (prices.date == "2001-07-02")
    prices = prices.assign(ret=prices.ret.mask(is_locked, 0.2 * (-1) ** prices.id))
    overrides = {"data.price_limits": [0.2]}
    report = stocklstm.report(without_lag, prices, output="out", start="2001-06-01", overrides=overrides)
    holdings = pd.read_parquet(report.folder / "holdings.parquet")
    held = holdings[holdings.date.astype(str) == "2001-07-02"].set_index("id").weight
    assert {2, 3, 4} <= set(held.index)

    so_far = prices[prices.date <= "2001-07-02"]
    today = stocklstm.predict(without_lag, so_far, start="last", positions=True, overrides=overrides).set_index("id")
    np.testing.assert_allclose(*today.weight.align(held, fill_value=0), atol=1e-3)


@pytest.mark.usefixtures("figures_only")
def test_with_a_lag_the_days_weights_are_the_holdings_of_the_next_close():
    prices = PRICES.assign(ret=PRICES.ret.mask(PRICES.date == "2001-07-03", 0))  # so that nothing drifts until then
    prices["close"] = 20 * (1 + prices.ret).groupby(prices.id).cumprod()
    run = fit(prices)
    holdings = pd.read_parquet(stocklstm.report(run).folder / "holdings.parquet")
    held = holdings[holdings.date.astype(str) == "2001-07-03"].set_index("id").weight
    today = stocklstm.predict(run, prices[prices.date <= "2001-07-02"], start="last", positions=True).set_index("id")
    assert len(held) > 6
    np.testing.assert_allclose(*today.weight.align(held, fill_value=0), atol=1e-5)


def test_trades_lead_from_the_current_holdings_to_the_weights(command):
    run = fit(horizon=1)
    saved("id;Weight\n3;0,25\nGONE;-0,5\n", "now.csv")
    words = ["predict", "--ckpt_path", run.folder, "--current=now.csv", "--output=trades.csv"]
    assert "Add --start=last" in command(*words, status=2)
    assert "are closed: GONE" in command(*words, "--start", "last")
    trades = pd.read_csv("trades.csv").set_index("id")
    assert trades.sort_values("score").weight.tolist() == pytest.approx([-1 / 6] * 6 + [1 / 6] * 6 + [0])
    assert (trades.weight - trades.trade).round(9).loc[lambda now: now != 0].to_dict() == {"3": 0.25, "GONE": -0.5}

    saved("id,weight\n", "now.csv")
    command(*words, "--start=last")
    assert pd.read_csv("trades.csv").eval("weight == trade").all()

    saved("id,weight\n3,500\n", "now.csv")
    assert "share of all the money" in command(*words, "--start=last", status=2)
    saved("id,weight\n3,1.5\n4,-0.5\n", "now.csv")
    assert "3 has a weight of 1.5" in command(*words, "--start=last", status=2)
    saved("id,weight\n3,150%\n4,-50%\n", "now.csv")
    command(*words, "--start=last")
    assert pd.read_csv("trades.csv").set_index("id").eval("weight - trade")[3] == pytest.approx(1.5)
    assert "Add --positions" in command("predict", "--ckpt_path", run.folder, "--top=2", status=2)


def test_a_stock_that_leaves_the_universe_is_held_until_its_portfolios_are_sold():
    members = pd.DataFrame({"id": range(12), "start": "2000-01-01", "end": ["2001-07-26", *[None] * 11]})
    today = stocklstm.predict(
        fit(universe=saved(members, "members.csv")), start="last", positions=True, weighting="score"
    )
    assert np.isnan(today.score[0])
    assert today.weight[0] != 0


def test_dates_whose_long_features_are_still_blank_are_told_of(command):
    run = fit(features=["ret_1", "ret_20"])
    later = saved(PRICES[PRICES.date >= "2001-05-21"], "later.csv")
    predict = ["predict", "--ckpt_path", run.folder, "--data.path", later]
    assert "all the same with --start=2001-05-21" in command(*predict)
    assert str(pd.read_parquet("predictions.parquet").date.min())[:10] == "2001-06-19"
    assert "fed as blank" in command(*predict, "--start=2001-05-21")
    assert str(pd.read_parquet("predictions.parquet").date.min())[:10] == "2001-05-23"
    trade = [*predict, "--positions", "--end=2001-06-15"]
    assert "give --start=2001-06-15" in command(*trade, "--start=last", status=2)
    command(*trade, "--start=2001-06-15")
    assert "add --start=2001-06-19" in " ".join(stocklstm.report(run, later).method["doubts"])
    for words in (predict, ["report", run.folder, "--data.path", later]):
        assert "fed as blank" not in command(*words, "--start=2001-06-19")


def test_a_universe_that_ends_and_a_half_loaded_day_are_told_of(command):
    members = saved(pd.DataFrame({"id": range(12), "start": "2000-01-01", "end": "2001-07-20"}), "members.csv")
    words = ["predict", "--ckpt_path", fit(universe=members).folder]
    for output in (command(*words), command(*words, "--start=last", status=2)):
        assert "to 2001-07-27, get no prediction" in output
        assert "members.csv" in output

    words = ["predict", "--ckpt_path", fit().folder, "--start=last"]
    assert "partly loaded" not in command(*words)
    saved(PRICES[(PRICES.id < 6) | (PRICES.date < "2001-07-27")])
    assert "has 6 stocks where the dates before have 12" in command(*words)
    assert "--end=2001-07-27" in command(*words, "--positions", status=2)
    command(*words, "--positions", "--end=2001-07-27")


def test_a_sort_says_that_costs_change_no_position(command):
    words = ["predict", f"--ckpt_path={fit().folder}", "--start=last", "--positions", "--output=p.csv"]
    assert "--costs will change no position" in command(*words, "--costs=5")
    assert "will change no position" not in command(*words)
