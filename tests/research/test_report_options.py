import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, loaded, price_frame, saved, table_of, words

import stocklstm
from stocklstm import StockDataModule, UserError
from stocklstm.research.contest import Contest
from stocklstm.research.factors import read_factors
from stocklstm.research.forecasters import baseline_forecasts
from stocklstm.research.latex import latex_table

SMALL = TINY | {"data.look_back": 3, "data.horizon": 1, "data.features": ["ret_1", "size"], "trainer.max_epochs": 1}


def slow_t(y, x, lags):
    """Least squares with Newey-West's errors, from the textbook. `x` is [observations, regressors]."""
    inverse = np.linalg.inv(x.T @ x)
    scores = x * (y - x @ (slopes := inverse @ x.T @ y))[:, None]
    spread = sum(
        (1 - abs(i - j) / (lags + 1)) * np.outer(a, b)
        for i, a in enumerate(scores)
        for j, b in enumerate(scores)
        if abs(i - j) <= lags
    )
    return slopes, slopes / np.diag(inverse @ spread @ inverse) ** 0.5


def french(name, table, pattern="%Y%m%d"):
    rows = [f"{date:{pattern}}," + ",".join(f"{100 * value:9.5f}" for value in row) for date, row in table.iterrows()]
    header = "," + ",".join(f"{column:6}" for column in table)
    lines = ["Synthetic factors, laid out as French's are.", "Missing data are -99.99 or -999.", "", header, *rows, ""]
    lines += [
        " Annual Factors: January-December ",
        header,
        "  2001," + ",".join(["9.0"] * table.shape[1]),
        "",
        "Copyright 2024",
    ]
    with zipfile.ZipFile(f"{name}.zip", "w") as archive:
        archive.writestr(f"{name}.CSV", "\r\n".join(lines))
    return f"{name}.zip"


@pytest.mark.parametrize(("frequency", "horizon", "per_year"), [("B", 1, 252), ("B", 3, 252), ("BME", 1, 12)])
def test_a_planted_alpha_and_planted_loadings_are_found(frequency, horizon, per_year):
    prices, random = price_frame(frequency, 4, 200), np.random.default_rng(1)
    dates = prices.date.unique()
    factors = pd.DataFrame(
        random.normal(0, 0.01, (200, 7)), dates, ["Mkt-RF", "SMB", "HML", "Mom", "RMW", "CMA", "SMB5"]
    )
    edge = 0.002 + 0.5 * factors["Mkt-RF"] - 0.3 * factors.Mom
    prices["ret"] = prices.ret / 100 + (prices.id > 1) * edge[prices.date].to_numpy()
    scores, pattern = (
        saved(prices[["id", "date"]].assign(score=prices.id), "scores.csv"),
        "%Y%m" if per_year == 12 else "%Y%m%d",
    )
    five = factors[["Mkt-RF", "SMB5", "HML", "RMW", "CMA"]].rename(columns={"SMB5": "SMB"})
    files = [
        french("five", five, pattern),
        french("three", factors.iloc[:, :3], pattern),
        french("mom", factors[["Mom"]], pattern),
    ]
    found = stocklstm.report(scores, prices, factors=files, overrides={"data.horizon": horizon})
    rows = found.tables["alphas"].query("forecaster == 'scores' and weighting == 'equal'").set_index("factors")
    assert list(rows.index) == ["CAPM", "three-factor", "four-factor", "five-factor"]
    assert rows.loc["four-factor", ["mkt", "smb", "mom"]].tolist() == pytest.approx([0.5, 0, -0.3], abs=0.02)
    assert rows.annual_alpha["four-factor"] == pytest.approx(0.002 * per_year, rel=0.05)
    held = found.tables["long_short"]
    x = np.array([(1 + five[a:b][1:]).prod() - 1 for a, b in zip(held.held_from, held.held_to, strict=True)])
    slopes, t = slow_t(held["scores, equal"].to_numpy(), np.column_stack([np.ones(len(x)), x]), 4)
    expected = [slopes[0] * per_year / horizon, t[0], slopes[2], t[2]]
    assert rows.loc["five-factor", ["annual_alpha", "t", "smb", "smb_t"]].tolist() == pytest.approx(expected, rel=1e-3)
    if per_year == 12:
        with pytest.raises(UserError, match="too few months in common"):
            stocklstm.report(scores, prices, factors=french("old", factors[:5], pattern))


def test_monthly_factors_serve_daily_prices():
    prices = price_frame("B", 4, 500)
    market = pd.Series(np.random.default_rng(1).normal(0, 0.01, 500), prices.date.unique())
    prices["ret"] = prices.ret / 1000 + (prices.id > 1) * market[prices.date].to_numpy()
    path = french("three", ((1 + market).resample("ME").prod() - 1).to_frame("Mkt-RF"), "%Y%m")
    scores = saved(prices[["id", "date"]].assign(score=prices.id), "scores.csv")
    row = stocklstm.report(scores, prices, factors=path, overrides={"data.horizon": 1}).tables["alphas"].iloc[0]
    assert [row.mkt, row.annual_alpha] == pytest.approx([1, 0], abs=0.005) and row.periods == 21


@pytest.mark.draws
def test_top_costs_dates_legs_and_rivals(command):
    prices = price_frame(stocks=12, periods=200)
    run, other = (stocklstm.fit(None, SMALL | {"data.path": saved(prices), "seed_everything": seed}) for seed in (0, 1))
    every = stocklstm.predict(run).dropna()
    oracle = every[every.id > 0].assign(score=every.forward_return)[["id", "date", "score"]]
    options = ["--top", 2, "--groups=4", "--costs", "7.5", "[30]", "--start=2001-09-03", "--end=2001-09-28"]
    command("report", run.folder, *options, "--against", other.folder, saved(oracle, "=a_$1&.csv"))
    found = json.loads((run.folder / "evaluation.json").read_text())
    judged = every[(every.id > 0) & every.date.between("2001-09-03", "2001-09-28")].sort_values("score").groupby("date")
    long, short = (side(2).forward_return.mean() * 252 for side in (judged.tail, judged.head))
    assert found["method"]["samples"] == 11 * 20 and len(found["groups"]) == 4
    assert [row["annual_return"] for row in found["legs"][:2]] == pytest.approx([long, -short])
    ours = found["portfolios"][0]
    assert ours["return_net_7.5bps"] == pytest.approx(long - short - 7.5e-4 * 4 * ours["turnover"] * 252)
    assert {"return_net_30bps", "return_net_20bps"} <= ours.keys()
    tests = {(row["baseline"], row["measure"]): row for row in found["against_baselines"]}
    assert tests["=a_$1&", "rank IC"]["model_is"] == "worse" and ("default-data/version_1", "log loss") in tests
    tables = run.folder / "tables"
    assert {path.stem for path in tables.glob("*.csv")} == {path.stem for path in tables.glob("*.tex")}
    assert (
        r"=a\_\$1\&" in (tables / "ic.tex").read_text()
        and '"\'=a_$1&, equal"' in (tables / "long_short.csv").read_text()
    )
    assert "need 20 stocks" in command("report", run.folder, "--top=10", status=2)


def test_latex_keeps_text_as_text():
    found = latex_table(["a%", "t"], [False, True], [[r"[\input{x}~", "-1.5"]])
    assert r"a\% & t \\" in found and r"{[}\textbackslash{}input\{x\}\textasciitilde{} & $-$1.5 \\" in found


def planted_features(rule, target="return", **options):
    frame = price_frame(stocks=20, periods=300)[["id", "date", "ret"]].rename(columns={"ret": "noise"})
    frame["x"], frame["z"] = np.random.default_rng(2).normal(size=(2, len(frame)))
    frame["cumret_1d_y"] = 0.02 * rule(frame.x) + frame.pop("noise") / 3
    return {"path": saved(frame), "target": target, "look_back": 6, "label_lag": 0} | options


@pytest.mark.parametrize(
    ("rule", "winner", "look_back"),
    [
        (lambda x: x.shift(4), "ridge", 6),
        (lambda x: x.abs() - 1, "trees", 6),
        (lambda x: 7 * x.rolling(50).mean(), "trees", 50),
    ],
)
def test_the_baselines_find_what_lies_earlier_in_the_window_or_is_not_linear(rule, winner, look_back):
    data = loaded(StockDataModule(**planted_features(rule, look_back=look_back)))
    found = baseline_forecasts(Contest(data, rows := data.samples.end_rows("test"), data))
    assert np.corrcoef(found[winner], data.samples.labels[rows])[0, 1] > 0.7


def test_a_short_window_is_read_day_by_day_from_its_last():
    data = loaded(StockDataModule(saved(price_frame(periods=200)), look_back=3))
    inputs, panel = next(Contest(data, np.array([50, 333]), data).test_inputs()), data.windows().panel.numpy()
    np.testing.assert_array_equal(inputs, panel[[[50, 49, 48], [333, 332, 331]]])


def test_a_long_window_is_read_in_blocks():
    data = loaded(StockDataModule(saved(price_frame(periods=200)), look_back=21))
    contest, panel = Contest(data, np.array([50, 333]), data), data.windows().panel.numpy()
    assert contest.edges.tolist() == [0, 1, 2, 5, 10, 21]
    np.testing.assert_allclose(next(contest.test_inputs())[1, 3], panel[324:329].mean(axis=0), atol=1e-6)


def test_r2_diebold_mariano_and_importance():
    options = {"data": planted_features(lambda x: x, scoring="shared"), "model.learning_rate": 0.02}
    found = stocklstm.report(stocklstm.fit(None, TINY | options), importance=True)
    frame = found.predictions.astype({"label": float})
    errors = {name: (frame.label - frame[name]) ** 2 for name in ("score", "ridge")}
    r2 = json.loads((found.folder / "evaluation.json").read_text())["r2"]
    assert r2 == pytest.approx(1 - errors["score"].sum() / (frame.label**2).sum()) and r2 > 0.6
    gains = (errors["ridge"] - errors["score"]).groupby(frame.date).mean().to_numpy()
    row = found.tables["diebold_mariano"].set_index(["forecaster", "against"]).loc["LSTM", "ridge regression"]
    assert row.tolist() == pytest.approx(np.ravel(slow_t(gains, np.ones((len(gains), 1)), 3)))
    importance = found.tables["importance"].set_index("feature").loss_increase
    assert importance.x > 1 and abs(importance.z) < 0.03
    assert "srcdoc" in found._repr_html_() and "<table" not in found._repr_html_()


@pytest.mark.draws
def test_a_walk_forward_by_days_predicts_and_reports_from_its_folder(command):
    prices, options = price_frame(periods=150), {"train_days": 80, "val_days": 20, "test_days": 40, "window": "rolling"}
    study = stocklstm.walk_forward(None, SMALL | options | {"data.path": prices, "data.target": "rank", "top": 3})
    days = prices.date.dt.strftime("%F").tolist()
    dates = study.tables["folds"][["train_start", "val_start", "test_start", "test_end"]]
    assert dates.map(days.index).to_numpy().tolist() == [[0, 60, 80, 119], [40, 100, 120, 149]]
    later = stocklstm.predict(
        study, pd.concat([prices, prices[prices.date == days[149]].assign(date=pd.Timestamp("2001-07-30"))])
    )
    assert [f"{later.date.min():%F}", f"{later.date.max():%F}"] == [days[80], "2001-07-30"]
    both = study.predictions.merge(later, on=["id", "date"])
    assert len(both) == len(study.predictions) and np.allclose(both.score_x, both.score_y, atol=1e-6)
    again = stocklstm.report(study, start=days[120], importance=True, output="later")
    assert (again.method["top"], again.method["first_date"]) == (3, days[120]) and Path("later/report.html").exists()
    assert "no room" in command(
        "walk-forward", *words(SMALL), f"--data.path={saved(prices)}", "--train_days=500", status=2
    )


def test_a_sweep_from_python():
    found = stocklstm.sweep(None, SMALL | {"data.path": price_frame(), "search": {"model.network": ["gru", "linear"]}})
    trials = found.tables["trials"]
    assert (
        found.best == {"model.network": trials["model.network"][trials.val_loss.argmin()]}
        and "gru" in found._repr_html_()
    )


def test_the_papers_configs_run_on_synthetic_exports(command):
    command("sample", "daily.csv", "--layout=ciz", "--stocks=36", "--days=850", "--members=members.csv")
    command("sample", "monthly.csv", "--layout=monthly", "--stocks=30", "--days=1200")
    quick = ["--trainer.max_steps=2", "--trainer.accelerator=cpu"]
    command("walk-forward", "--config=fischer_krauss", "--data.path=daily.csv", "--data.universe=members.csv", *quick)
    command("walk-forward", "--config=gu_kelly_xiu", "--data.path=monthly.csv", *quick)
    first, second = (json.loads(path.read_text()) for path in sorted(Path("runs").glob("*/evaluation.json")))
    assert (first["method"]["top"], first["method"]["costs_bps"], first["data"]["features"]) == (10, [0, 5], ["ret_1"])
    assert [row["forecaster"] for row in second["forecasts"]] == [
        "MLP",
        "zero forecast",
        "ridge regression",
        "boosted trees",
    ]
    assert second["method"]["period"] == "month" and "value" in second["groups"][9]


@pytest.mark.draws
def test_ties_share_their_weight_and_any_day_stands_for_its_own_month():
    prices = price_frame("BME", 6, 30)
    options = {"overrides": {"data.horizon": 1, "data.label_lag": 0}, "top": 2}
    scores = prices[["id"]].assign(
        date=prices.date.dt.to_period("M").dt.start_time, score=prices.id.map({0: 2}).fillna(1)
    )
    found = stocklstm.report(scores, prices, **options)
    assert found.method["first_date"] == "2001-01-31" and found.method["samples"] == 6 * 29
    later = prices.pivot(index="date", columns="id", values="ret")[1:]
    np.testing.assert_allclose(
        found.tables["long_short"]["dataframe, equal"], (later[0] - later.loc[:, 1:].mean(axis=1)) / 2
    )


def test_frenchs_file_can_be_joined_and_says_when_it_runs_out():
    prices = price_frame()
    path = french("three", pd.DataFrame({"Mkt-RF": 0.01}, prices.date[:50]))
    table = table_of(prices, features=["ret_1"], join=[path])
    assert table.column("Mkt-RF")[0] == 1 and "has run out by 2001-03-17" in str(table.warnings)


def test_a_blank_or_infinite_factor_is_missing_and_does_not_end_the_table():
    path = saved(",Mkt-RF,SMB\n200101,1.0,2.0\n200102,,\n200103,inf,-1.0\n200104,3.0,5.0\nCopyright 2024,,\n", "ff.csv")
    np.testing.assert_array_equal(read_factors([str(path)], []).returns.mkt, [0.01, np.nan, np.nan, 0.03])
