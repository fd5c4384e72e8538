"""Synthetic factors, laid out as JKP's and AQR's are, and the columns that are no factors."""

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved

import stocklstm
from stocklstm import UserError
from stocklstm.reporting.factor_files import read_factors

MONTHS = pd.date_range("2001-01-31", periods=40, freq="ME", name="date")


def returns(names, seed=0, dates=MONTHS):
    return pd.DataFrame(np.random.default_rng(seed).normal(0, 0.03, (len(dates), len(names))).round(5), dates, names)


def read(path, **keys):
    return read_factors([{"path": str(path), **keys}])


def assert_same(factors, expected):
    assert sorted(factors.returns) == sorted(expected)
    np.testing.assert_allclose(factors.returns[expected.columns], expected)
    assert list(factors.returns.index) == list(expected.index)


def long_form(wide, location="usa", weighting="vw_cap"):
    rows = wide.reset_index().melt("date", var_name="name", value_name="ret")
    return rows.assign(location=location, freq="monthly", weighting=weighting, direction=-1, n_stocks=rows.index + 500)


def test_long_form_gives_each_name_its_column():
    wide = returns(["mkt", "value", "size"])
    path = saved(long_form(wide))
    assert_same(read(path), wide)
    assert_same(read(path, columns=["Value"]), wide[["value"]])
    assert_same(read(saved(long_form(wide[["mkt"]]))), wide[["mkt"]])
    assert_same(read(saved(long_form(wide[["size"]]))), wide[["size"]].set_axis(["ret"], axis=1))
    with pytest.raises(UserError, match="same factor and date"):
        read(saved(pd.concat([long_form(wide), long_form(wide * 2)])))
    with pytest.raises(UserError, match=r"41 factors.*columns"):
        read(saved(long_form(returns([f"f{number}" for number in range(41)]))))


def test_countries_and_weightings_are_never_mixed():
    wide = returns(["value", "size"])
    others = [long_form(returns(["quality"], 1), "jpn"), long_form(wide * 2, weighting="ew")]
    path = saved(pd.concat([*others, long_form(wide)]))
    with pytest.raises(UserError, match=r"location \(jpn, usa\) and weighting \(vw_cap, ew\).*keep.*usa.*vw_cap"):
        read(path)
    with pytest.raises(UserError, match="no location is 'deu'"):
        read(path, keep={"location": "deu"})
    assert_same(read(path, keep={"location": "USA", "weighting": "vw_cap"}), wide)


@pytest.mark.parametrize("unit", [1, 100])
def test_what_is_no_return_is_no_factor_and_does_not_decide_the_unit(unit):
    wide = returns(["own"])
    noise = returns(["x"], 1).x
    frame = (wide * unit).assign(
        n_factors=18, firms=(noise * 900).round(), vix=20 + 100 * noise, bill=0.001 + noise.abs() / 100
    )
    path = saved(frame.assign(mood=np.linspace(-3, 3, 40) + noise).reset_index())
    assert_same(read(path), wide)
    assert "n_factors, firms, vix, bill, mood" in str(read(path).notes)
    with pytest.raises(UserError, match="no returns: vix"):
        read(path, columns=["own", "vix"])


def test_columns_in_two_units_are_refused():
    wide = returns(["own", "z"])
    path = saved((wide * [1, 40]).reset_index())
    with pytest.raises(UserError, match="'own' seems to hold fractions"):
        read(path)
    assert_same(read(path, columns=["own"]), wide[["own"]])


def test_the_excess_market_is_preferred():
    wide = returns(["Mkt", "Mkt-RF"])
    assert_same(read(saved(wide.reset_index())), wide[["Mkt-RF"]].set_axis(["mkt"], axis=1))


def workbook(sheets):
    with pd.ExcelWriter("book.xlsx") as book:
        for name, frame in sheets.items():
            prose = {0: ["Synthetic factors, monthly", "By nobody, 2014", "", ""], 1: ["", "", "", "EQUITIES"]}
            pd.DataFrame(prose).to_excel(book, sheet_name=name, header=False, index=False)
            if frame is not None:
                dated = frame.set_axis(frame.index.strftime("%m/%d/%Y").rename("DATE"))
                dated.to_excel(book, sheet_name=name, startrow=4)
    return "book.xlsx"


def test_a_sheet_for_each_factor_and_a_column_for_each_place():
    names = {"BAB Factors": "bab", "MKT": "mkt", "HML FF": "hml", "HML Devil": "hml_devil", "UMD": "mom"}
    sheets = {name: returns(["JPN", "USA", "Global Ex USA"], seed) for seed, name in enumerate(names)}
    expected = pd.DataFrame({names[name]: sheet.USA for name, sheet in sheets.items()})
    sheets["MKT"].iloc[:9, 0] = np.nan
    rest = {"Definition": None, "ME(t-1)": 1e6 + sheets["UMD"], "RF": returns(["Risk Free Rate"]).abs()}
    path = workbook(sheets | rest)
    with pytest.raises(UserError, match=r"more than one location.*keep.*USA"):
        read(path)
    factors = read(path, keep={"location": "usa"})
    assert_same(factors, expected)
    assert "Definition, RF" in str(factors.notes)
    assert_same(read(path, keep={"location": "usa"}, columns=["BAB", "UMD"]), expected[["bab", "mom"]])


def test_other_workbooks():
    wide = returns(["value", "size"])
    assert_same(read(workbook({name: wide[name].to_frame("ret") for name in wide})), wide)
    path = workbook({"Europe": wide * 2, "Japan": wide})
    with pytest.raises(UserError, match=r"more than one sheet \(Europe, Japan\)"):
        read(path)
    assert_same(read(path, keep={"sheet": "Japan"}), wide)


@pytest.mark.usefixtures("figures_only")
def test_a_constant_or_collinear_factor_does_not_move_the_alpha():
    prices = price_frame("B", 4, 100)
    dates = pd.bdate_range("2000-06-01", prices.date.max(), name="date")
    factors = returns(["Mkt-RF", "stale", "noise"], dates=dates)
    factors.loc["2001":, "stale"] = 0.01
    factors["total"] = factors["Mkt-RF"] + 0.0002 + factors.pop("noise") / 1e4
    scores = prices[["id", "date"]].assign(score=prices.id)
    found = stocklstm.report(saved(scores, "scores.csv"), prices, factors=[factors], overrides={"data.horizon": 1})
    capm, everything = found.tables["alphas"].query("forecaster == 'scores'").annual_alpha[:2]
    assert everything == pytest.approx(capm)
    assert "other factors: stale, total" in str(found.notes)
