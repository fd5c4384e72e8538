"""The manager's view and the fills, against obvious versions from the holdings and the prices."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame
from report_helpers import evaluation_json, random_scores

import stocklstm

FOLDER = Path("out")
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


def report_on(prices, scores=None, data=None, **options):
    overrides = {"data": {"horizon": 3, "features": ["ret_1"], **(data or {})}}
    scores = random_scores(prices) if scores is None else scores
    return stocklstm.report(scores, prices, overrides=overrides, output=FOLDER, **options)


def holdings():
    """A row for each date, and a column for each stock."""
    held = pd.read_parquet(FOLDER / "holdings.parquet").astype({"date": "datetime64[ns]", "id": int})
    return held.pivot_table(index="date", columns="id", values="weight", fill_value=0)


def with_halts(prices):
    """One row in thirty is missing, and as many have no volume."""
    draw = np.random.default_rng(1).random(len(prices))
    prices = prices.assign(volume=np.where(draw < 1 / 30, 0, 100))[draw < 29 / 30]
    return prices.assign(close=20 * (1 + prices.ret).groupby(prices.id).cumprod())


def slow_drawdowns(value):
    falls = []
    peak = value.index[0]
    for date in value.index:
        if value[date] >= value[peak]:
            peak = date
            continue
        if not falls or falls[-1]["peak"] != peak:
            later = value[date:]
            falls.append({"peak": peak, "trough": date, "recovered": later[later >= value[peak]].index.min()})
        if value[date] <= value[falls[-1]["trough"]]:
            falls[-1] |= {"trough": date, "depth": 1 - value[date] / value[peak]}
    return pd.DataFrame(falls).nlargest(5, "depth").reset_index(drop=True)


@pytest.mark.parametrize(("frequency", "periods", "per_year", "window"), [("B", 300, 252, 126), ("ME", 90, 12, 12)])
def test_the_managers_figures_follow_from_the_holdings_and_the_prices(frequency, periods, per_year, window):
    prices = with_halts(price_frame(frequency, periods=periods, exits=2 if frequency == "B" else 0))
    tables = report_on(prices, costs=[1]).tables
    returns = prices.pivot_table(index="date", columns="id", values="ret", fill_value=0)
    weights = holdings().reindex_like(returns).fillna(0)
    gains = weights.shift() * returns
    account = tables["account"].set_index("date")
    net = account.net_return.dropna()

    stocks = tables["stocks"].astype({"id": int}).set_index("id")
    assert stocks.gain.is_monotonic_decreasing
    assert stocks.gain.to_dict() == pytest.approx(gains.sum().to_dict(), abs=1e-6)
    assert stocks.gain.sum() == pytest.approx(tables["strategy"].iloc[:, 1].sum())
    assert stocks.periods_long.to_dict() == (weights > 0).sum().to_dict()
    assert stocks.periods_short.to_dict() == (weights < 0).sum().to_dict()

    np.testing.assert_allclose(account.gross_return[net.index], gains.sum(axis=1)[net.index], atol=1e-7)
    ours = tables["overview"].iloc[0]
    assert net.sum() / account.gross_return.sum() == pytest.approx(ours.net_return / ours.annual_return)
    sharpe = net.rolling(window).apply(lambda recent: recent.mean() / recent.std() * per_year**0.5)
    assert sharpe.count() > 50
    np.testing.assert_allclose(account.rolling_sharpe[net.index], sharpe, atol=1e-9)

    months = tables["monthly_returns"].set_index("year")
    by_month = (1 + net).resample("ME").prod() - 1
    assert months[MONTHS].count().sum() == len(by_month)
    np.testing.assert_allclose([months.loc[end.year, MONTHS[end.month - 1]] for end in by_month.index], by_month)
    np.testing.assert_allclose(months.whole_year, (1 + net).resample("YE").prod() - 1)

    expected = slow_drawdowns((1 + account.net_return.fillna(0)).cumprod())
    pd.testing.assert_frame_equal(tables["drawdowns"], expected, check_dtype=False)

    weights = weights.loc[account.index]
    sides = pd.DataFrame({"long": weights.clip(lower=0).sum(axis=1), "short": -weights.clip(upper=0).sum(axis=1)})
    sides = sides.assign(net=sides.long - sides.short, stocks=(weights != 0).sum(axis=1))
    np.testing.assert_allclose(account[sides.columns], sides, atol=1e-9)
    np.testing.assert_allclose(tables["exposure"][sides.columns], sides.resample("YE").mean(), atol=1e-9)
    np.testing.assert_allclose(tables["exposure"].largest_net, sides.net.abs().resample("YE").max(), atol=1e-9)


def test_turnover_is_what_changes_between_two_closes():
    prices = price_frame(periods=40).assign(ret=lambda frame: frame.ret / 1e4).drop(columns="close")  # so none drifts
    found = report_on(prices, data={"horizon": 1})
    account = found.tables["account"].set_index("date")
    weights = holdings().reindex(account.index, fill_value=0)
    traded = (weights - weights.shift(fill_value=0)).abs().sum(axis=1)
    np.testing.assert_allclose(account.traded, traded, atol=1e-4)
    assert found.tables["exposure"].traded[0] == pytest.approx(traded.mean(), abs=1e-4)


@pytest.mark.draws
@pytest.mark.parametrize(("frequency", "span", "every"), [("B", 3, 1), ("B", 5, 2), ("ME", 5, 1)])
def test_in_a_feature_file_each_stock_gains_its_forward_returns(frequency, span, every):
    prices = price_frame(frequency, stocks=4, periods=60)
    forward = prices.ret.mask(np.arange(len(prices)) % 17 == 5)
    features = prices[["id", "date"]].assign(x=prices.id, forward_return=forward)
    features[f"cumret_{span}d_y"] = (forward > 0).astype(float).where(forward.notna())
    scores = random_scores(prices)[prices.date.isin(prices.date.unique()[::every])]
    found = stocklstm.report(scores, features, output=FOLDER)

    # Two stocks are long and two short. A portfolio's share of the money shows in its return.
    signs = np.sign(scores.pivot_table(index="date", columns="id", values="score").rank(axis=1) - 2.5)
    later = features.pivot_table(index="date", columns="id", values="forward_return", fill_value=0).shift(-1)
    gains = (signs / 2 * later).loc[found.tables["long_short"].date]
    shares = found.tables["strategy"].iloc[:, 1].to_numpy() / gains.sum(axis=1)
    assert shares.between(0.19, 1.001).all()
    stocks = found.tables["stocks"].astype({"id": int}).set_index("id")
    assert stocks.gain.to_dict() == pytest.approx(gains.mul(shares, axis=0).sum().to_dict(), abs=1e-6)
    assert "only a blank forward return stops an order" in found.page
    assert evaluation_json(FOLDER)["fills"][0]["annual_return_on_paper"] is None


@pytest.mark.draws
@pytest.mark.parametrize("scored_dates", [1, 2])
def test_a_test_of_a_date_or_two_has_a_managers_view(scored_dates):
    prices = price_frame(periods=30)
    scores = random_scores(prices)[prices.date.isin(prices.date[10 : 10 + scored_dates])]
    found = report_on(prices, scores, {"horizon": 1})
    assert len(found.tables["account"]) == scored_dates + 1
    assert found.tables["stocks"].gain.sum() == pytest.approx(found.tables["account"].gross_return.sum())
    assert "too short for a rolling Sharpe ratio" in found.page


@pytest.mark.draws
def test_equal_scores_hold_nothing():
    prices = price_frame(periods=30)
    found = report_on(prices, random_scores(prices).assign(score=1.0), weighting="score")
    assert not {"drawdowns", "stocks"} & found.tables.keys()
    assert "It placed no order." in found.page


def test_the_page_gives_the_doubts_under_the_answer_and_the_paper_figure_with_the_fills(capsys):
    prices = with_halts(price_frame(periods=80))
    found = report_on(prices, data={"price_limits": [0.05]})
    result = evaluation_json(FOLDER)
    freer = report_on(prices.assign(volume=100), random_scores(prices), {"price_limits": "none"})
    filled, *failed = result["fills"]
    assert {row["outcome"] for row in failed} >= {"no volume", "no row"}
    assert "no volume" not in set(freer.tables["fills"].outcome)
    traded, paper = [row["annual_return"] for row in result["markets"]]
    assert traded == result["overview"][0]["annual_return"] != paper
    assert (filled["annual_return_as_traded"], filled["annual_return_on_paper"]) == (traded, paper)
    assert paper == pytest.approx(freer.tables["markets"].annual_return[1])

    (doubt,) = [doubt for doubt in result["method"]["doubts"] if "did not fill" in doubt]
    in_order = [
        result["answer"]["headline"],
        doubt,
        "<img",
        "limits of 5% were given",
        "A failed purchase is given up",
        f">{paper:.1%} (",
    ]
    page = found.page.replace("&#39;", "'")
    assert sorted(in_order, key=page.index) == in_order
    assert [page.count(note) for note in result["notes"]] == [1] * len(result["notes"])
    labels = re.findall(r"^(Answer|Doubt|Note) ", capsys.readouterr().out.split("Report ")[0], re.MULTILINE)
    assert labels[labels.index("Answer") + 1] == "Doubt"


def test_without_a_lag_the_delayed_figures_come_first():
    prices = price_frame(periods=80)
    found = report_on(prices, data={"label_lag": 0})
    later = report_on(prices, data={"label_lag": 1})
    for key in ("fills", "markets", "monthly_returns", "drawdowns", "stocks"):
        pd.testing.assert_frame_equal(found.tables[key], later.tables[key])
    assert "traded a day later" in found.answer["detail"]
    assert f"earns {later.tables['overview'].net_return[0]:.1%}" in found.answer["detail"]
    chapter = found.page[found.page.index(">Portfolios<") :]
    delayed, at_once = [f">{found.tables[key].annual_return[0]:.1%} (" for key in ("portfolios_delayed", "portfolios")]
    assert chapter.index(delayed) < chapter.index("at which nobody can trade") < chapter.index(at_once)
    assert "nobody can" not in later.page


def test_the_page_says_when_sizes_go_by_the_nyse():
    prices = price_frame(periods=30)
    assert "NYSE breakpoints" not in report_on(prices).page
    found = report_on(
        prices.assign(EXCHCD=np.where(prices.id % 2, 1, 3)), data={"columns": {"exchange_code": "EXCHCD"}}
    )
    assert "NYSE breakpoints" in found.page
    assert found.method["nyse_breakpoints"]
