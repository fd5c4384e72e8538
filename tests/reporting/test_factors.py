"""Factor files, and the alphas that they give."""

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved, table_of
from report_helpers import french_file, slow_regression

import stocklstm
from stocklstm import UserError
from stocklstm.reporting.factor_files import read_factors

pytestmark = pytest.mark.usefixtures("figures_only")


def scores_by_id(prices):
    """Of four stocks, they hold 2 and 3 long, and 0 and 1 short."""
    return saved(prices[["id", "date"]].assign(score=prices.id), "scores.csv")


@pytest.mark.parametrize(("frequency", "horizon", "per_year"), [("B", 1, 252), ("B", 3, 252), ("BME", 1, 12)])
def test_a_planted_alpha_and_planted_loadings_are_found(frequency, horizon, per_year):
    prices = price_frame(frequency, 4, 200)
    names = ["Mkt-RF", "SMB", "HML", "Mom", "RMW", "CMA", "SMB5"]
    factors = pd.DataFrame(np.random.default_rng(1).normal(0, 0.01, (200, 7)), prices.date.unique(), names)
    edge = 0.002 + 0.5 * factors["Mkt-RF"] - 0.3 * factors.Mom
    prices["ret"] = prices.ret / 100 + (prices.id > 1) * edge[prices.date].to_numpy()
    scores = scores_by_id(prices)
    date_format = "%Y%m" if per_year == 12 else "%Y%m%d"
    five = factors[["Mkt-RF", "SMB5", "HML", "RMW", "CMA"]].rename(columns={"SMB5": "SMB"})
    five["HML"] = five.HML[::-1].to_numpy()  # so that it shows if a model takes this from the other file
    files = [
        french_file("three", factors[["Mkt-RF", "SMB", "HML"]], date_format),
        french_file("five", five, date_format),
        french_file("mom", factors[["Mom"]], date_format),
    ]

    found = stocklstm.report(scores, prices, factors=files, overrides={"data.horizon": horizon})
    rows = found.tables["alphas"].query("forecaster == 'scores' and weighting == 'equal'").set_index("factors")
    assert list(rows.index) == ["CAPM", "three-factor", "four-factor", "five-factor", "five-factor with momentum"]
    assert rows.loc["four-factor", ["mkt", "smb", "mom"]].tolist() == pytest.approx([0.5, 0, -0.3], abs=0.02)
    assert rows.annual_alpha["four-factor"] == pytest.approx(0.002 * per_year, rel=0.05)

    held = found.tables["long_short"]
    spans = zip(held.held_from, held.held_to, strict=True)
    exposures = np.array([(1 + five[bought:sold][1:]).prod() - 1 for bought, sold in spans])
    regressors = np.column_stack([np.ones(len(exposures)), exposures])
    slopes, t = slow_regression(held["scores, equal"].to_numpy(), regressors, lags=4)
    expected = [slopes[0] * per_year / horizon, t[0], slopes[2], t[2]]
    assert rows.loc["five-factor", ["annual_alpha", "t", "smb", "smb_t"]].tolist() == pytest.approx(expected, rel=1e-3)

    if per_year == 12:
        with pytest.raises(UserError, match="too few months in common"):
            stocklstm.report(scores, prices, factors=french_file("old", factors[:5], date_format))


def test_any_factor_is_taken_and_alphas_are_given_after_costs():
    prices = price_frame("B", 4, 200)
    factors = pd.DataFrame(np.random.default_rng(1).normal(0, 0.01, (200, 3)), prices.date.unique())
    factors.columns = ["Mkt-RF", "ST_Rev", "t"]
    prices["ret"] = prices.ret / 100 + (prices.id > 1) * 0.7 * factors.ST_Rev[prices.date].to_numpy()
    # As in French's file, a line of the text above the table has more commas than the header.
    rows = [f"{date:%Y%m%d},{100 * value:.5f}" for date, value in factors.ST_Rev.items()]
    reversal = saved("\n".join(["Synthetic, as if of NYSE, AMEX, and NASDAQ", "", ",ST_Rev", *rows]), "reversal.csv")
    own = factors[["Mkt-RF", "t"]].assign(RF=0.0001, source="made up").rename_axis("date")

    found = stocklstm.report(scores_by_id(prices), prices, factors=[own, reversal], overrides={"data.horizon": 1})
    rows = found.tables["alphas"].query("forecaster == 'scores' and weighting == 'equal'").set_index("factors")
    assert list(rows.index) == ["CAPM", "all factors"]
    row = rows.loc["all factors"]
    assert [row.st_rev, row.mkt, row.factor_t] == pytest.approx([0.7, 0, 0], abs=0.01)
    assert "no factors: source" in " ".join(found.notes)
    ours = found.tables["portfolios"].iloc[0]
    assert row.annual_alpha - row.annual_alpha_net_20bps == pytest.approx(
        ours.annual_return - ours.return_net_20bps, rel=0.25
    )
    assert row.t_net_20bps < row.t
    assert "no market" not in " ".join(found.notes)
    assert read_factors([str(reversal)]).models == {"all factors": ["st_rev"]}


def test_a_no_beside_a_significant_alpha_says_why():
    """The strategy earns a steady alpha, and loses it again by being short the market."""
    prices = price_frame("B", 4, 300)
    market = pd.Series(np.random.default_rng(1).normal(0.002, 0.01, 300), prices.date.unique(), name="Mkt-RF")
    prices["ret"] = prices.ret / 30 + (prices.id > 1) * (market.mean() - market[prices.date].to_numpy())
    factors = french_file("market", market.to_frame())
    report = stocklstm.report(scores_by_id(prices), prices, factors=factors, overrides={"data.horizon": 1})
    assert report.answer["headline"].startswith("No.")
    assert any("Its alpha (CAPM" in note and "hedged in hindsight" in note for note in report.notes)


def test_monthly_factors_serve_daily_prices():
    prices = price_frame("B", 4, 500)
    market = pd.Series(np.random.default_rng(1).normal(0, 0.01, 500), prices.date.unique())
    prices["ret"] = prices.ret / 1000 + (prices.id > 1) * market[prices.date].to_numpy()
    monthly = (1 + market).resample("ME").prod() - 1
    factors = french_file("three", monthly.to_frame("Mkt-RF"), "%Y%m")
    found = stocklstm.report(scores_by_id(prices), prices, factors=factors, overrides={"data.horizon": 1})
    row = found.tables["alphas"].iloc[0]
    assert [row.mkt, row.annual_alpha] == pytest.approx([1, 0], abs=0.005)
    assert row.periods == 21


def test_a_blank_or_infinite_factor_is_missing_and_does_not_end_the_table():
    path = saved(",Mkt-RF,SMB\n200101,1.0,2.0\n200102,,\n200103,inf,-1.0\n200104,3.0,5.0\nCopyright 2024,,\n", "ff.csv")
    np.testing.assert_array_equal(read_factors([str(path)]).returns.mkt, [0.01, np.nan, np.nan, 0.03])


def test_frenchs_file_can_be_joined_and_says_when_it_runs_out():
    prices = price_frame()
    path = french_file("three", pd.DataFrame({"Mkt-RF": 0.01}, prices.date[:50]))
    table = table_of(prices, features=["ret_1"], join=[path])
    assert table.column("Mkt-RF")[1] == 1
    assert "has run out by 2001-03-18" in str(table.warnings)


def test_too_few_independent_returns_give_an_alpha_but_no_t():
    """About 180 portfolios of 10 days are 18 independent returns: enough for one factor, and not for three."""
    prices = price_frame("B", 4, 200)
    returns = np.random.default_rng(1).normal(0, 0.01, (200, 3))
    factors = french_file("three", pd.DataFrame(returns, prices.date.unique(), ["Mkt-RF", "SMB", "HML"]))
    found = stocklstm.report(scores_by_id(prices), prices, factors=factors, overrides={"data.horizon": 10})
    rows = found.tables["alphas"].query("forecaster == 'scores' and weighting == 'equal'").set_index("factors")
    assert rows.annual_alpha.notna().all()
    for column in ("t", "mkt_t", "t_net_20bps"):
        assert rows[column].isna().to_dict() == {"CAPM": False, "three-factor": True}
    assert "too short for the alphas' t (three-factor)" in " ".join(found.notes)
