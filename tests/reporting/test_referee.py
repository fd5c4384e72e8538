"""The referee's tables against pandas, SciPy and statsmodels on the raw rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
from helpers import price_frame, saved, table_of
from report_helpers import SMALL, evaluation_json, random_scores, shared_folder

import stocklstm
from stocklstm import UserError

pytestmark = pytest.mark.usefixtures("figures_only")

DATA = {"data.features": ["ret_1"], "data.horizon": 1}
PRICES = price_frame(stocks=30, periods=150)
PRICES["close"] /= 4
PRICES["SICCD"] = np.where(PRICES.id % 2, 6020, 2834)
# They know a little of the return that is earned, and begin once every stock has a month's history.
SCORES = random_scores(PRICES).assign(score=lambda noise: noise.score + 10 * PRICES.groupby("id").ret.shift(-2))
SCORES = SCORES[SCORES.date > "2001-02-15"].dropna()


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    with shared_folder(tmp_path_factory):
        return stocklstm.report(SCORES, PRICES, overrides=DATA, groups=2, trials=50, output=Path("out").absolute())


def rank_ic(frame, outcome="forward_return"):
    days = frame.dropna(subset=outcome).groupby("date")
    return np.mean([scipy.stats.spearmanr(day.score, day[outcome]).statistic for _, day in days if len(day) > 2])


def long_short(frame, outcome="forward_return"):
    days = [day[outcome] for _, day in frame.dropna(subset=outcome).sort_values("score").groupby("date")]
    return pd.Series([day.iloc[-(len(day) // 2) :].mean() - day.iloc[: len(day) // 2].mean() for day in days])


def hac(y, x=None, lags=4):
    regressors = np.ones(len(y)) if x is None else sm.add_constant(np.asarray(x))
    return sm.OLS(np.asarray(y), regressors).fit(cov_type="HAC", cov_kwds={"maxlags": lags})


def test_each_subset_is_ranked_and_sorted_on_its_own(found):
    frame = found.predictions.merge(PRICES[["id", "date", "close"]])
    size_rank = frame.groupby("date").market_cap.rank()
    is_early = frame.date < np.sort(frame.date.unique())[frame.date.nunique() // 2]
    expected = {
        "all": frame,
        "size: small": frame[size_rank <= 10],
        "size: medium": frame[size_rank.between(11, 20)],
        "size: large": frame[size_rank > 20],
        "without the smallest fifth": frame[size_rank > 6],
        "without prices under 5": frame[frame.close >= 5],
        "sector: finance": frame[frame.id % 2 == 1],
        "sector: manufacturing": frame[frame.id % 2 == 0],
        "first half": frame[is_early],
        "second half": frame[~is_early],
    }
    rows = evaluation_json(found.folder)["robustness"]
    assert [row["subset"] for row in rows] == list(expected)
    for row, subset in zip(rows, expected.values(), strict=True):
        returns = long_short(subset)
        t = hac(returns, lags=4 if len(returns) >= 100 else 3).tvalues[0]
        assert [row["rank_ic"], row["annual_return"], row["t"]] == pytest.approx(
            [rank_ic(subset), 252 * returns.mean(), t]
        )


def test_traded_value_stands_in_for_size_and_says_so():
    prices = PRICES.drop(columns="shares").assign(volume=10.0**PRICES.id)
    found = stocklstm.report(SCORES, prices, overrides=DATA)
    small = found.tables["robustness"].set_index("subset").loc["size: small"]
    assert small.rank_ic == pytest.approx(rank_ic(found.predictions.query("id < 10")))
    assert "Traded value stands in for size" in " ".join(found.notes)


def test_size_groups_have_nyse_breakpoints_where_the_file_has_exchanges():
    """The 12 largest stocks are on the NYSE, so all others count as small, with the smallest third of those."""
    prices = PRICES.assign(close=10.0, EXCHCD=np.where(PRICES.id >= 18, 1, 3))
    found = stocklstm.report(SCORES, prices, overrides=DATA)
    table = found.tables["robustness"].set_index("subset")
    assert table.stocks[["size: small", "size: medium", "size: large"]].tolist() == [22, 4, 4]
    assert table.rank_ic["size: small"] == pytest.approx(rank_ic(found.predictions.query("id < 22")))


def test_decay_by_horizon_and_by_delay(found):
    level = (1 + PRICES.ret).groupby(PRICES.id).cumprod()
    later = PRICES[["id", "date"]].assign(
        held=level.groupby(PRICES.id).shift(-6) / level.groupby(PRICES.id).shift(-1) - 1,
        delayed=PRICES.groupby("id").ret.shift(-4),
    )
    frame = found.predictions.merge(later)
    decay = found.tables["decay"].set_index("horizon")[["rank_ic", "annual_return"]]
    delay = found.tables["delay"].set_index("delay")[["rank_ic", "annual_return"]]
    assert decay.loc[5].tolist() == pytest.approx([rank_ic(frame, "held"), 252 / 5 * long_short(frame, "held").mean()])
    assert delay.loc[3].tolist() == pytest.approx(
        [rank_ic(frame, "delayed"), 252 * long_short(frame, "delayed").mean()]
    )
    main = [found.tables["ic"].rank_ic[0], found.tables["portfolios"].annual_return[0]]
    assert decay.loc[1].tolist() == delay.loc[1].tolist() == pytest.approx(main)


def test_spanning_and_fama_macbeth(found):
    returns = found.tables["long_short"].filter(like=", equal")
    spanning = found.tables["spanning"].set_index("against")[["annual_alpha", "t"]]
    for against, columns in (("momentum", ["momentum, equal"]), ("all together", returns.columns[1:])):
        fit = hac(returns["dataframe, equal"], returns[columns])
        assert spanning.loc[against].tolist() == pytest.approx([252 * fit.params[0], fit.tvalues[0]])

    slopes = []
    for _, day in found.predictions.groupby("date"):
        percentiles = day[["score", "reversal", "momentum", "market_cap"]].rank() / len(day)
        slopes.append(sm.OLS(day.forward_return, sm.add_constant(percentiles)).fit().params.iloc[1:])
    slopes = pd.DataFrame(slopes)
    table = found.tables["fama_macbeth"]
    assert table.regressor.tolist() == ["score", "short-term reversal", "momentum", "size"]
    np.testing.assert_allclose(table.annual_slope, 252 * slopes.mean())
    np.testing.assert_allclose(table.t, [hac(slopes[name]).tvalues[0] for name in slopes])


def test_the_deflated_sharpe_ratio_follows_its_paper(found):
    returns = found.tables["strategy"]["dataframe, equal"]
    sharpe = returns.mean() / returns.std()
    normal = scipy.stats.norm
    luck = (0.4228 * normal.ppf(1 - 1 / 50) + 0.5772 * normal.ppf(1 - 1 / 50 / np.e)) / (len(returns) - 1) ** 0.5
    spread = 1 - scipy.stats.skew(returns) * sharpe + (scipy.stats.kurtosis(returns, fisher=False) - 1) / 4 * sharpe**2
    z = (sharpe - luck) * ((len(returns) - 1) / spread) ** 0.5
    table = found.tables["deflated_sharpe"]
    assert table.expected_best_sharpe[0] == pytest.approx(luck * 252**0.5, rel=1e-4)
    assert normal.ppf(table.deflated_sharpe[0]) == pytest.approx(z, rel=0.02)
    assert table.deflated_sharpe.is_monotonic_decreasing


def test_a_sweeps_run_counts_its_trials():
    options = SMALL | {"data.path": saved(price_frame()), "search": {"model.hidden_size": [2, 3]}, "name": "s"}
    stocklstm.sweep(None, options)
    assert stocklstm.report("runs/s/trial_1").method["trials"] == 2
    assert stocklstm.report("runs/s/trial_1", trials=7).method["trials"] == 7


def test_a_sweeps_trials_are_named_by_what_differs_and_deflate_by_their_own_spread():
    search = {"model.hidden_size": [2, 3, 4], "model.num_layers": [1]}
    options = SMALL | {"data.path": saved(price_frame(periods=900)), "search": search, "monitor": "sharpe", "name": "s"}
    stocklstm.sweep(None, options)

    def report_with(sharpes):
        for number, sharpe in enumerate(sharpes):
            path = Path(f"runs/s/trial_{number}/version_0/summary.json")
            summary = json.loads(path.read_text())
            summary["best"]["val_sharpe"] = sharpe
            path.write_text(json.dumps(summary))
        return stocklstm.report("runs/s/trial_1", against="runs/s/trial_2")

    alike = report_with([1, 1, 1.01])
    assert alike.tables["holm"].forecaster.tolist() == ["LSTM (hidden_size 3)", "hidden_size 4"]
    best_of_three = 0.4228 * scipy.stats.norm.ppf(1 - 1 / 3) + 0.5772 * scipy.stats.norm.ppf(1 - 1 / 3 / np.e)
    noise = (252 / (len(alike.tables["strategy"]) - 1)) ** 0.5
    for report, spread in ((alike, noise), (report_with([-5, 0, 5]), 5)):
        assert report.tables["deflated_sharpe"].expected_best_sharpe[0] == pytest.approx(best_of_three * spread, 1e-3)


def test_holms_correction_over_the_rivals():
    rivals = [saved(random_scores(PRICES, seed), f"rival{seed}.csv") for seed in (1, 2)]
    tables = stocklstm.report(SCORES, PRICES, overrides=DATA, against=rivals).tables
    for table in (tables["holm"], tables["against_baselines"].dropna(subset="p")):
        ordered = table.sort_values("p")
        expected = (ordered.p * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1)
        np.testing.assert_allclose(ordered.p_holm, expected)
    assert tables["holm"].forecaster.tolist() == ["dataframe", "rival1", "rival2"]
    assert tables["against_baselines"].p.count() == 2


def test_neutral_ranks_within_the_sectors_of_each_date():
    changes = pd.DataFrame(
        {"id": [*range(30), 0], "sector": [*"abc" * 10, "b"], "date": [*["2000-01-01"] * 30, "2001-05-01"]}
    )
    found = stocklstm.report(SCORES, PRICES, overrides=DATA, sectors=changes, neutral=True)
    frame = found.predictions
    assert (
        frame.query("id == 0").sector.tolist()
        == np.where(frame.query("id == 0").date < "2001-05-01", "a", "b").tolist()
    )
    in_sector = frame.groupby(["date", "sector"], observed=True).score
    neutral = frame.assign(score=((in_sector.rank() - 0.5) / in_sector.transform("size")).round(12))
    assert found.tables["ic"].rank_ic[0] == pytest.approx(rank_ic(neutral))
    assert "within their sectors" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("sectors", "cause"),
    [
        (None, "--neutral needs sectors"),
        ("id,sector\n1,a\n1,b\n", "line 3: another sector has the same stock as line 2"),
        ("id,x,y\n1,a,b\n", "no file of sectors"),
    ],
)
def test_bad_sectors_are_refused(sectors, cause):
    with pytest.raises(UserError, match=cause):
        path = sectors and saved(sectors, "sectors.csv")
        stocklstm.report(SCORES, PRICES.drop(columns="SICCD"), overrides=DATA, sectors=path, neutral=True)


def test_the_reports_columns_change_no_fingerprint_and_stop_no_conversion():
    plain = table_of(PRICES.drop(columns="SICCD"), name="plain.csv", features=["ret_1"])
    odd = pd.concat([PRICES, PRICES[:1].assign(SICCD=1)]).astype({"SICCD": str}).replace({"SICCD": {"6020": "bank"}})
    assert table_of(odd, features=["ret_1"]).fingerprint == plain.fingerprint
