"""A long-only fund against its benchmark, and what a fund's size and its borrowing cost."""

import numpy as np
import pandas as pd
import pytest
from helpers import factor_market, saved
from report_helpers import evaluation_json
from troubled_markets import by_date_and_id, traded

import stocklstm
from stocklstm import UserError
from stocklstm.ingest.table import Obstacle

PRICES, SCORES = factor_market(stocks=20, days=240)
SCORES = SCORES[SCORES.date > "2001-04-15"]
DATA = {"data.features": ["ret_1"], "data.horizon": 1}
RETURNS, CLOSES, VOLUMES, SHARES = (
    PRICES.pivot(index="date", columns="id", values=name) for name in ("ret", "close", "volume", "shares")
)
CAPS = CLOSES * SHARES
WEIGHTS = CAPS.div(CAPS.sum(axis=1), axis=0)
INDEX = (WEIGHTS.shift() * RETURNS).sum(axis=1).rename_axis("date")
LEVELS = 1000 * (1 + INDEX).cumprod()
MONTHLY_WEIGHTS = WEIGHTS[::21].stack().rename("weight").reset_index()
FILES = {
    "levels": LEVELS.rename("Close").reset_index(),
    "unnamed levels": LEVELS.rename("NIFTY 500").reset_index(),
    "returns": INDEX.rename("vwretd").reset_index(),
    "per cents": (100 * INDEX).rename("SPX").reset_index()[::-1],
    "weights": MONTHLY_WEIGHTS.assign(weight=100 * MONTHLY_WEIGHTS.weight),
}


def report(scores=SCORES, prices=PRICES, **options):
    return stocklstm.report(scores, prices, overrides=DATA, **options)


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize(
    ("weighting", "benchmark"),
    [
        ("equal", None),
        ("value", "value"),
        ("score", "equal"),
        ("optimal", "value"),
        *zip(["score"] * 5, FILES, strict=True),
    ],
)
def test_the_figures_against_a_benchmark_follow_from_the_holdings(weighting, benchmark):
    given = saved(FILES[benchmark], "index.csv") if benchmark in FILES else benchmark
    found = report(weighting=weighting, benchmark=given, long_only=not benchmark)
    held = pd.read_parquet(found.folder / "holdings.parquet").astype({"id": int, "date": "datetime64[us]"})
    held = held.pivot(index="date", columns="id", values="weight").reindex_like(RETURNS).fillna(0)
    account = found.tables["account"].set_index("date").dropna(subset="net_return")
    is_equal = benchmark in (None, "equal")
    theirs = (RETURNS.mean(axis=1) if is_equal else INDEX)[account.index]
    gross = (held.shift() * RETURNS).sum(axis=1)[account.index]
    assert held.min(axis=None) >= 0
    np.testing.assert_allclose(account.gross_return[:-2], (gross - theirs)[:-2], atol=1e-6)

    ours = account.net_return + theirs
    relative = ((1 + ours) / (1 + theirs)).cumprod()
    expected = {
        "excess_return": 252 * account.net_return.mean(),
        "tracking_error": 252**0.5 * account.gross_return.std(),
        "information_ratio": 252**0.5 * account.net_return.mean() / account.gross_return.std(),
        "relative_drawdown": (1 - relative / relative.cummax().clip(lower=1)).max(),
        "beta": np.polyfit(theirs, ours, 1)[0],
    }
    assert found.tables["overview"].iloc[0][list(expected)].to_dict() == pytest.approx(expected, rel=2e-3)
    active = (held - (1 / 20 if is_equal else WEIGHTS)).abs().sum(axis=1).shift()[account.index].mean() / 2
    row = found.tables["benchmark"].iloc[0]
    assert row.active_share == pytest.approx(active, rel=0.05)
    assert row.benchmark_return == pytest.approx(252 * theirs.mean(), abs=2e-3)
    assert "an information ratio of" in found.answer["detail"]


def test_overlapping_portfolios_are_judged_against_the_money_in_use():
    scores = SCORES.assign(score=0.0)  # all stocks tie, so all are held
    test = traded(PRICES, scores, hold=5, long_only=True)
    assert np.abs(test.returns).max() < 0.002 < RETURNS.mean(axis=1).std() / 3
    assert test.returns.sum() == pytest.approx(test.long_short.sum() / 5)


def test_the_optimiser_tracks_an_index_whose_weights_it_is_not_told():
    scores = SCORES.assign(score=0.0)
    fitted = traded(PRICES, scores, weighting="optimal", cost_bps=0, benchmark=str(saved(FILES["levels"], "i.csv")))
    assert fitted.volatility < 252**0.5 * (RETURNS.mean(axis=1) - INDEX).std() / 3


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (FILES["levels"][:-30], "no value for 2001-10-22"),
        (FILES["levels"][::21], "no value for 2001-04"),
        (FILES["returns"].drop(range(100, 200, 7)), "no return for 15 of the data's dates"),
        (FILES["levels"].assign(Close=INDEX.to_numpy()), "which is no level"),
        (FILES["levels"].rename(columns={"Close": "a"}).assign(b=1), "no column holds an index"),
        (pd.concat([FILES["levels"], FILES["levels"][:1].assign(Close=5)]), "another value has the same date"),
        (MONTHLY_WEIGHTS[MONTHLY_WEIGHTS.date > "2001-06-01"], "needed from 2001-04-16"),
        (MONTHLY_WEIGHTS.assign(id=MONTHLY_WEIGHTS.id + 17), "the data lacks stocks with"),
    ],
)
def test_an_index_that_cannot_serve_is_refused(frame, cause):
    with pytest.raises(UserError, match=cause):
        report(benchmark=saved(frame, "index.csv"))


@pytest.mark.usefixtures("figures_only")
def test_a_missing_level_is_told_of():
    levels = FILES["levels"].assign(Close=lambda rows: rows.Close.mask(rows.index == 150))
    assert "no level for 1 of the data's dates" in " ".join(report(benchmark=saved(levels, "index.csv")).notes)


def test_the_page_leads_with_the_excess_and_says_for_what_size_of_fund():
    found = report(long_only=True, weighting="optimal")
    lead = found.page[: found.page.index("The tests behind the answer")]
    for words in ("excess return", "information ratio", "tracking error", "relative drawdown", "beta", "active share"):
        assert words in lead
    assert "for a small fund" in lead
    for words in ("Sharpe ratio after", "short leg", "long-short return", "rolling Sharpe ratio"):
        assert words not in found.page
    stored = evaluation_json(found.folder)
    assert stored["overview"][0]["information_ratio"] > 0 and len(stored["capacity"]) == 5
    assert "for a small fund" not in report(capital=1e6).page


@pytest.mark.parametrize("weighting", ["score", "optimal"])
def test_impact_follows_the_square_root_law_and_orders_are_capped_by_the_days_volume(weighting):
    capital = 3e8
    test = traded(PRICES, SCORES, hold=1, weighting=weighting, capital=capital)
    held = by_date_and_id(test, test.ledger.weights)
    amounts = capital * (held - held.shift(fill_value=0) * (1 + RETURNS)).abs().reindex(held.index)
    traded_value = CLOSES * VOLUMES
    share_of_volume = (amounts / traded_value).max(axis=None)
    assert share_of_volume < 0.1001
    assert (share_of_volume > 0.0999) == (test.ledger.amounts[Obstacle.TOO_LARGE] > 0) == (weighting == "score")
    impact = RETURNS.rolling(60).std() * amounts**1.5 / traded_value.rolling(20).mean() ** 0.5 / capital
    expected = impact.sum(axis=1)[held.index][1:]
    np.testing.assert_allclose(test.costs(0)[:-1], expected, rtol=1e-3, atol=1e-9)


def test_borrowing_is_charged_on_what_is_short_each_night():
    free, dear = (traded(PRICES, SCORES, hold=3, borrow_bps=bps) for bps in (0, 500))
    shorts = -dear.ledger.weights.clip(max=0).sum()
    assert (free.returns_after_costs(10) - dear.returns_after_costs(10)).sum() == pytest.approx(0.05 / 252 * shorts)
    assert dear.annual_return() == free.annual_return()


@pytest.mark.usefixtures("figures_only")
def test_capacity_falls_with_size_and_holds_the_reports_own_figure():
    found = report(weighting="score", capital=5e6, borrow_bps=100)
    capacity = found.tables["capacity"].set_index("capital")
    assert capacity.net_return[:1e7].is_monotonic_decreasing and capacity.share_filled.is_monotonic_decreasing
    assert capacity.net_sharpe[5e6] == found.tables["overview"].net_sharpe[0]
    assert "market impact and borrowing fees" in found.answer["detail"]
    without_volumes = report(prices=PRICES.drop(columns="volume"), capital=5e6)
    assert "adds no market impact" in " ".join(without_volumes.method["doubts"])


@pytest.mark.usefixtures("figures_only")
def test_on_paper_the_optimiser_places_the_orders_of_its_own_size():
    found = report(weighting="optimal", capital=1e7)
    assert found.tables["fills"].outcome.tolist() == ["filled"]
    as_traded, on_paper = found.tables["markets"].annual_return
    assert on_paper == pytest.approx(as_traded)


@pytest.mark.usefixtures("figures_only")
def test_a_sort_with_too_few_stocks_for_the_largest_weight_says_how_much_it_invests():
    notes = " ".join(report(long_only=True, top=3, max_weight=0.25).notes)
    assert "equal weights invest only 75% of the money" in notes and "score weights invest" not in notes


def test_a_sort_passes_what_exceeds_the_largest_weight_to_its_other_stocks():
    test = traded(PRICES, SCORES, hold=1, lag=0, weighting="score", max_weight=0.16)
    weights = test.ledger.weights[: len(test.traded)]
    assert np.abs(weights).max() == pytest.approx(0.16)
    expected = np.minimum(1, 0.16 * (weights > 0).sum(axis=1))
    np.testing.assert_allclose(weights.clip(min=0).sum(axis=1), expected)
