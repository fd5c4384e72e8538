"""The morning routine: orders in shares, the optimiser's scale, and a model that has gone live."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import factor_market, saved
from report_helpers import SMALL, figures_only  # noqa: F401

import stocklstm
from stocklstm import UserError
from stocklstm.trading.orders import orders_in_lots

pytestmark = pytest.mark.usefixtures("figures_only")

PRICES, SCORES = factor_market(stocks=16, days=330)
PRICES = PRICES.merge(SCORES.rename(columns={"score": "x"})).assign(id=lambda rows: "S" + rows.id.astype(str))
DATES = PRICES.date.drop_duplicates().dt.strftime("%F").tolist()
CLOSES = PRICES.pivot(index="date", columns="id", values="close")
OPTIONS = SMALL | {
    "data.features": ["x"],
    "data.target": "rank",
    "data.look_back": 1,
    "data.accept": ["future"],
    "model.network": "linear",
    "model.learning_rate": 0.05,
    "model.weighting": "optimal",
    "trainer.max_epochs": 2,
}
SPLIT = {"data.val_start": DATES[220], "data.test_start": DATES[290]}


def fit(prices=PRICES, **options):
    return stocklstm.fit(None, OPTIONS | {"data.path": saved(prices)} | (options or SPLIT))


def holdings_of(report):
    held = pd.read_parquet(report.folder / "holdings.parquet").astype({"date": "datetime64[us]"})
    return held.pivot(index="date", columns="id", values="weight").reindex_like(CLOSES).fillna(0)


def export(shares, date):
    """A synthetic broker's export, with a title, cash and a footer."""
    rows = [f'"{id_}","{count:,.0f}","${count * CLOSES[id_][date]:,.2f}"' for id_, count in shares[shares != 0].items()]
    cash = f'"Cash & Cash Investments","--","${1e7 - (shares * CLOSES.loc[date]).sum():,.2f}"'
    lines = ['"Positions as of the close"', "", '"Symbol","Quantity","Market Value"', *rows, cash]
    return saved("\n".join([*lines, '"Account Total","--","$10,000,000.00"', "", '"Not advice."']), "broker.csv")


@pytest.mark.parametrize("fund", [{"lot": 10}, {"lot": 1, "long_only": True, "max_weight": 0.2}])
def test_twenty_mornings_reproduce_the_backtests_holdings_up_to_the_lots(fund):
    is_halted = (PRICES.id == "S3") & PRICES.date.between(DATES[298], DATES[300])
    prices = PRICES.assign(volume=np.where(is_halted, 0, 100 * PRICES.volume))
    run = fit(prices)
    options = {name: value for name, value in fund.items() if name != "lot"}
    expected = holdings_of(stocklstm.report(run, capital=1e7, **options)) * 1e7 / CLOSES
    shares = pd.Series(0.0, CLOSES.columns)
    failed = 0
    for today, tomorrow in pairwise(DATES[290:311]):
        saved(prices[prices.date <= today], "today.csv")
        found = stocklstm.predict(run, "today.csv", start="last", capital=1e7, current=export(shares, today), **fund)
        found = found.set_index("id").reindex(shares.index)
        assert (found.shares == shares + found.order).all()
        assert (found.order[found.shares != 0] % fund["lot"] == 0).all()
        fails = (shares.index == "S3") & (DATES[298] <= tomorrow <= DATES[300])
        failed += found.order[fails].abs().sum()
        shares += found.order * ~fails
        np.testing.assert_allclose(shares, expected.loc[tomorrow], atol=1.5 * fund["lot"])
    assert failed > 0 or fund.get("long_only")
    assert (shares.abs() > 1000).sum() > 5


def test_without_holdings_the_weights_are_the_backtests_and_both_use_the_scale_of_validation(command):
    run = fit(**SPLIT, **{"data.label_lag": 0})
    found = stocklstm.report(run)
    assert found.method["weighting"] == "optimal"
    weights = stocklstm.predict(run, start=DATES[310], end=DATES[310], positions=True).set_index("id").weight
    np.testing.assert_allclose(weights, holdings_of(found).loc[DATES[310], weights.index], atol=1e-7)
    (scale,) = found.method["forecast_scales"]["linear network"]
    told = command("predict", "--ckpt_path", run.folder, "--start=last", "--capital=1e6")
    assert f"scale of {scale} basis points that validation chose" in told and "Choosing" not in told
    assert "Validation chose" in " ".join(found.notes) and "default scale" not in " ".join(found.notes)


def test_each_scale_is_chosen_once(command):
    run = fit()
    predict = ["predict", "--ckpt_path", run.folder, "--start=last", "--capital=1e6"]
    for is_new in (True, False):
        assert [("Choosing" in command(*predict, f"--costs={cost}")) for cost in (10, 20)] == [is_new] * 2


def test_a_morning_tracks_an_indexs_levels_as_the_backtest_does():
    leaves = (PRICES.id == "S3") & (PRICES.date > DATES[306])  # since the month's weights were fitted
    run = fit(PRICES[~leaves], **SPLIT, **{"data.label_lag": 0})
    index = saved(CLOSES.iloc[:, :12].mean(axis=1).rename("close").reset_index(), "index.csv")
    held = holdings_of(stocklstm.report(run, benchmark=index, costs=[0]))
    today, yesterday = DATES[319], DATES[318]
    drifted = held.loc[yesterday] * CLOSES.loc[today] / CLOSES.loc[yesterday]
    current = saved(drifted[drifted > 0].rename("weight").reset_index(), "now.csv")
    found = stocklstm.predict(run, start=today, end=today, current=current, benchmark=index, costs=[0]).set_index("id")
    np.testing.assert_allclose(found.weight, held.loc[today, found.index], atol=1e-6)


def test_orders_that_cost_more_than_the_cash_get_a_warning(command):
    run = fit(PRICES.assign(volume=100 * PRICES.volume))
    current = export(pd.Series(0.0, CLOSES.columns).mask(CLOSES.columns == "S1", 250), DATES[-1])
    predict = ["predict", "--ckpt_path", run.folder, "--start=last", "--long_only", "--current", current]
    assert "Pay in the rest" in command(*predict, "--capital=1.1e7")
    assert "Pay in the rest" not in command(*predict)


def test_options_of_a_sort_say_that_they_replace_the_optimiser(command):
    run = fit()
    assert "With --hold, the main strategy is a sort" in " ".join(stocklstm.report(run, hold=2).notes)
    told = command("predict", "--ckpt_path", run.folder, "--start=last", "--positions", "--top=3", "--max_weight=0.1")
    assert "not the run's optimiser" in told and "invest only 30%" in told


def test_the_test_period_has_no_part_in_the_scale(monkeypatch):
    from stocklstm.evaluation import portfolios

    def sharpes_of_validation(prices):
        seen = []
        backtest = portfolios.backtest
        with monkeypatch.context() as patch:
            patch.setattr(portfolios, "backtest", lambda *given: seen.append(backtest(*given)) or seen[-1])
            stocklstm.predict(fit(prices), start="last", capital=1e6)
        return sorted(test.sharpe(10) for test in seen)

    is_test = PRICES.date >= SPLIT["data.test_start"]
    changed = PRICES.assign(ret=PRICES.ret.mask(is_test, -PRICES.ret), x=PRICES.x.mask(is_test, 0))
    changed["close"] = (
        PRICES.close / (1 + PRICES.ret).groupby(PRICES.id).cumprod() * (1 + changed.ret).groupby(PRICES.id).cumprod()
    )
    expected = sharpes_of_validation(PRICES)
    assert len(set(expected)) == 4
    assert sharpes_of_validation(changed) == pytest.approx(expected)


def test_a_walk_forward_gives_each_fold_its_scale_and_predict_its_fund():
    fund = {"long_only": True, "benchmark": "value", "max_weight": 0.3, "folds": 2, "data.label_lag": 0}
    found = stocklstm.walk_forward(None, OPTIONS | {"data.path": saved(PRICES)} | fund)
    assert len(found.method["forecast_scales"]["linear network"]) == 2
    weights = stocklstm.predict(found, start=DATES[320], end=DATES[320], positions=True).set_index("id").weight
    np.testing.assert_allclose(weights, holdings_of(found).loc[DATES[320], weights.index], atol=1e-7)
    assert len(json.loads((found.folder / "fold_1_seed_0/version_0/forecast_scales.json").read_text())["scales"]) == 2


def test_a_sort_gives_orders_too_and_an_export_says_how_much_money_there_is(command):
    run = fit(PRICES.assign(volume=100 * PRICES.volume))
    shares = pd.Series(0.0, CLOSES.columns).mask(CLOSES.columns == "S1", 250)
    current = export(shares, DATES[-1])
    found = stocklstm.predict(run, start="last", current=current, top=3, long_only=True, lot=100).set_index("id")
    wanted = found.weight * 1e7 / CLOSES.iloc[-1]
    assert found.weight.sum() == pytest.approx(1, abs=0.05)
    assert ((found.shares - wanted).abs() <= 50).all() and (found.shares - found.order)["S1"] == 250

    predict = ["predict", "--ckpt_path", run.folder, "--start=last"]
    assert "Add --capital" in command(*predict, "--current", saved("symbol,quantity\nS1,5\n", "a.csv"), status=2)
    assert "without --capital" in command(*predict, "--positions", "--lot=100", status=2)
    assert "under half a lot" in command(*predict, "--capital=1000", "--lot=100")
    Path(current).write_text(Path(current).read_text().replace('"250"', '"500"'))
    assert "Check for a split" in command(*predict, "--current", current, status=2)


@pytest.mark.parametrize(
    ("wanted", "held", "most", "order"),
    [
        (260, 0, 1e9, 300),
        (0, 137, 1e9, -137),
        (5, 60, 1e9, -60),
        (-240, 30, 1e9, -300),
        (900, 0, 450, 400),
        (40, 37, 0, 0),
    ],
)
def test_orders_are_whole_lots_unless_they_close_a_position(wanted, held, most, order):
    assert orders_in_lots(*np.array([[wanted], [held]], float), 100, np.array([most])) == order


@pytest.mark.parametrize(("split", "sign", "verdict"), [("live", 1, "within"), ("date", -1, "below")])
def test_a_report_on_the_days_since_a_model_went_live_compares_them_with_those_before(split, sign, verdict):
    run = fit(PRICES[PRICES.date < DATES[280]], **{"data.split": split, "data.val_start": DATES[170]})
    if split == "live":
        assert run.summary["data"]["split"]["test_start"] is None and run.summary["best"]["val_loss"]
        assert set(stocklstm.predict(run).period) == {"train", "validation"}
        with pytest.raises(UserError, match="Add later dates"):
            stocklstm.report(run)
        saved(PRICES[PRICES.date < DATES[281]])
        with pytest.raises(UserError, match="has its outcome yet"):
            stocklstm.report(run)
    saved(PRICES.assign(x=PRICES.x.mask(PRICES.date >= DATES[280], sign * PRICES.x)))
    found = stocklstm.report(run, start=None if split == "live" else DATES[270])
    live = found.tables["live"].set_index("figure")
    assert live.verdict.tolist() == [verdict] * 2
    assert set(live.expected_from) == {"validation" if split == "live" else "test"}
    by_date = found.tables["daily_ic"].set_index("date").rank_ic
    assert live.live["rank IC"] == pytest.approx(by_date[DATES[280] :].mean())
    assert f"is {verdict} what its" in " ".join(found.notes)
    assert "boosted trees" in set(found.tables["overview"].forecaster)  # the file has only grown
    if split == "live":
        early = stocklstm.report(run, end=DATES[285]).answer
        assert early["headline"].startswith("Cannot tell yet") and not early["has_skill"]
    else:
        assert not found.answer["headline"].startswith("Cannot tell")
