"""Every side file is read as the main one is, takes keys of its own, and gives advice that works."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, rows_of, saved, table_of
from processes import words_from_shell
from report_helpers import random_scores

import stocklstm
from stocklstm import UserError
from stocklstm.ingest.side_files import as_of

PRICES = price_frame(stocks=6, periods=90)
DAYS = PRICES.date.unique()
FIRSTS = pd.date_range("2001-01-01", periods=4, freq="MS")  # 1/2/2001 can be read in two ways
ONE = {"features": ["ret_1"]}
# For each option: its file, in which every date is the first of a month.
FILES = {
    "data.join": pd.DataFrame({"date": FIRSTS, "x": [1.125, 2.125, 3.125, 4.125]}),
    "data.universe": pd.DataFrame(
        {"id": range(6), "start": FIRSTS[[0, 0, 0, 0, 1, 2]], "end": pd.Timestamp("2001-06-01")}
    ),
    "data.delistings": pd.DataFrame({"permno": [1, 2], "dlstdt": FIRSTS[[1, 2]], "dlret": [1.125, 2.125]}),
    "sectors": pd.DataFrame({"id": range(6), "date": FIRSTS[[0, 0, 0, 0, 1, 2]], "sector": [*"ab" * 3]}),
    "against": pd.DataFrame({"id": np.repeat(range(6), 4), "date": [*FIRSTS] * 6, "score": np.arange(24) % 7 + 1.125}),
    "scores": pd.DataFrame({"id": np.repeat(range(6), 4), "date": [*FIRSTS] * 6, "score": np.arange(24) % 7 + 1.125}),
}


def words_for(option, path):
    data = [f"--data.path={saved(PRICES)}", "--data.features=[ret_1]", "--data.horizon=1"]
    if option.startswith("data."):
        return ["prepare", *data, "--json", f"--{option}={path}"]
    if option == "scores":
        return ["report", *data, "--output=out", str(path)]
    return ["report", str(saved(random_scores(PRICES), "own.csv")), *data, "--output=out", f"--{option}={path}"]


def result_of(command, words):
    command(*words)
    if words[0] == "prepare":
        return json.loads(command.output.out)["fingerprint"]
    return pd.read_csv("out/tables/robustness.csv").to_json() + pd.read_csv("out/tables/ic.csv").to_json()


def following_the_advice(command, words):
    """The last word names the side file, and the error ends with a word to put in its place."""
    advice = command(*words, status=2).split("Write it as in ")[1]
    assert "--data.date_format" not in command.output.err
    return [*words[:-1], *words_from_shell(advice)]


@pytest.mark.parametrize("option", FILES)
def test_each_errors_advice_gives_the_clean_files_result(command, option):
    frame = FILES[option]
    words = words_for(option, saved(frame, "side.csv"))
    expected = result_of(command, words)

    saved(frame.to_csv(index=False, date_format="%m/%d/%Y"), "side.csv")
    assert result_of(command, following_the_advice(command, words)) == expected

    if frame.select_dtypes(float).size:
        saved(frame.to_csv(index=False, sep=";", decimal=","), "side.csv")
        assert result_of(command, following_the_advice(command, words)) == expected

    header, *rows = frame.to_csv(index=False).splitlines()
    saved("\n".join(["A title", "", header, rows[0], "", "," * header.count(","), header, *rows[1:]]), "side.csv")
    assert result_of(command, words) == expected


@pytest.mark.parametrize("option", ["data.universe", "data.delistings", "sectors", "scores"])
def test_columns_with_other_names_can_be_named(command, option):
    frame = FILES[option]
    words = words_for(option, saved(frame, "side.csv"))
    expected = result_of(command, words)
    roles = {"dlstdt": "date", "dlret": "delisting_return"}
    saved(frame.add_prefix("my "), "side.csv")
    assert "id_column" in command(*words, status=2)

    first, *others = frame.columns
    entry = {
        "path": "side.csv",
        "id_column": f"my {first}",
        "columns": {roles.get(name, name): f"my {name}" for name in others},
    }
    assert result_of(command, words_for(option, json.dumps(entry))) == expected


def test_a_key_can_be_added_to_a_path(command):
    path = saved(FILES["data.universe"].to_csv(index=False, date_format="%m/%d/%Y"), "side.csv")
    command(*words_for("data.universe", path), "--data.universe.date_format=%m/%d/%Y")


def test_a_join_has_the_main_files_time_zone_unless_it_has_its_own():
    in_utc = DAYS.tz_localize("Asia/Tokyo").tz_convert("UTC")
    path = saved(pd.DataFrame({"date": in_utc, "x": range(90)}), "side.csv")
    for options in ({"timezone": "Asia/Tokyo", "join": [path]}, {"join": [{"path": path, "timezone": "Asia/Tokyo"}]}):
        assert rows_of(PRICES, **ONE, **options).x[1:90].tolist() == [*range(89)]
    assert "timezone" in [doubt.name for doubt in table_of(PRICES, **ONE, join=[path]).doubts if doubt.fix]


def test_a_join_reads_codes_and_volumes_as_the_main_file_does():
    path = saved(
        "id,date,RET,Vol.\n0,2001-01-02,C,1.5M\n0,2001-01-03,-66,2K\n0,2001-01-04,0.1,1\n0,2001-01-05,0.2,1\n", "s.csv"
    )
    rows = rows_of(PRICES, **ONE, join=[path])[2:5]
    np.testing.assert_allclose(rows[["s_RET", "s_Vol."]], [[np.nan, 1.5e6], [np.nan, 2000], [0.1, 1]])


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("year,month,x\n2000,11,1\n2000,12,2\n2001,1,3\n", {}),
        ("Year,Month,Day,x\n2000,11,30,1\n2000,12,31,2\n2001,1,31,3\n", {}),
        ("jahr,monat,x\n2000,Nov,1\n2000,Dec,2\n2001,Jan,3\n", {"date_column": ["jahr", "monat"]}),
        ("sasdate,x\nTransform:,5\n11/30/2000,1\n12/31/2000,2\n1/31/2001,3\n", {}),
        ("Synthetic, as if of NYSE, AMEX, and NASDAQ\n\n,x\n200011,1\n200012,2\n200101,3\n\nAnnual\n,x\n2000,9\n", {}),
    ],
)
def test_other_ways_to_write_a_monthly_series(text, keys):
    clean = table_of(PRICES, **ONE, join=[saved("date,x\n2000-11-30,1\n2000-12-31,2\n2001-01-31,3\n", "clean.csv")])
    assert table_of(PRICES, **ONE, join=[{"path": saved(text, "side.csv"), **keys}]).fingerprint == clean.fingerprint


def test_prices_and_factors_may_have_their_date_in_two_columns():
    prices = price_frame("ME", 6, 40)
    apart = prices.assign(year=prices.date.dt.year, month=prices.date.dt.month).drop(columns="date")
    assert table_of(apart, name="apart.csv").fingerprint == table_of(prices).fingerprint
    factors = apart[apart.id == 0][["year", "month"]].assign(
        R_F=0.1, R_MKT=100 * prices.ret, R_ROE=100 * prices.ret[::-1].values[:40]
    )
    found = stocklstm.report(random_scores(prices), prices, factors=factors, overrides={"data.horizon": 1})
    assert {"mkt", "r_roe"} == set(found.tables["alphas"].filter(regex="^(mkt|r_[a-z]+|year|month)$"))


@pytest.mark.parametrize(
    "text",
    [
        "id,start,end\n0,2001-01-01,2001-02-28\n1,2001-01-01,9999-12-31\n2,2001-03-01,12/31/9999\n",
        'date,tickers\n2001-01-01,"0,1"\n2001-03-01,"1,2"\n',
        "date,tickers\n2001-01-01,\"['0', '1']\"\n2001-03-01,\"['1', '2']\"\n",
        "date,id\n2001-01-01,0\n2001-01-01,1\n2001-03-01,1\n2001-03-01,2\n",
        "date,id,member\n2001-01-01,0,1\n2001-01-01,1,1\n2001-03-01,0,0\n2001-03-01,1,1\n2001-03-01,2,1\n",
    ],
)
def test_members_by_spell_or_by_date(text):
    is_early = PRICES.date < "2001-03-01"
    expected = (PRICES.id == 1) | ((PRICES.id == 0) & is_early) | ((PRICES.id == 2) & ~is_early)
    assert table_of(PRICES, **ONE, universe=saved(text, "members.csv")).index["eligible"].tolist() == expected.tolist()


def test_a_list_of_changes_is_not_taken_for_members_and_lacking_member_days_are_told():
    with pytest.raises(UserError, match="seems to list changes"):
        table_of(PRICES, universe=saved("date,id\n2001-01-01,0\n2001-03-01,1\n", "members.csv"))
    members = saved(
        "id,start,end\n0,2001-01-01,\n0,2001-02-01,\n1,2001-01-01,\n2,2001-01-01,\n77,2001-01-01,\n", "members.csv"
    )
    table = table_of(PRICES[45:], **ONE, universe=members)
    assert table.counts["member-days that the data lacks"] == 45 + 90
    assert "lacks 37.5% of the member-days" in str(table.doubts)


def test_joined_columns_of_one_name_are_all_kept():
    frames = [pd.DataFrame({"date": DAYS, "Close": number + np.arange(90.0)}) for number in range(3)]
    run = stocklstm.fit(None, {"data": {"path": PRICES, "join": frames, "look_back": 2, **ONE}, "trainer.max_steps": 1})
    names = ["dataframe_Close", "dataframe_Close_2", "dataframe_Close_3"]
    assert run.summary["data"]["features"] == ["ret_1", *names]
    assert pd.read_parquet(run.summary["data"]["parquet"])[names].iloc[1].tolist() == [0, 1, 2]
    assert len(stocklstm.predict(run, PRICES[90:])) == 5 * 89


def test_joined_columns_count_in_the_chunks_size_and_in_the_limit(monkeypatch):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 10)), DAYS).add_prefix("x").reset_index(names="date")
    whole = table_of(PRICES, **ONE, join=[saved(wide, "side.csv")])
    monkeypatch.setattr(as_of, "JOINED_CHUNK_BYTES", 4 * 10 * 180)
    cut = table_of(PRICES, name="again.csv", **ONE, join=["side.csv"])
    assert [len(chunk) for _, chunk in cut.chunks(["id"])] == [180] * 3
    assert cut.fingerprint == whole.fingerprint

    monkeypatch.setattr("stocklstm.ingest.conversion_job.MAX_COLUMNS", 10)
    with pytest.raises(UserError, match="with the joined columns and the formulas it has 11 features"):
        table_of(PRICES, **ONE, join=["side.csv"])


@pytest.mark.parametrize("horizon", [300, 1_000_000])
def test_a_huge_horizon_is_refused_before_any_label_is_made(monkeypatch, horizon):
    monkeypatch.setattr("stocklstm.ingest.prices.convert_prices.forward_returns", None)
    with pytest.raises(UserError, match="leaves no samples"):
        table_of(price_frame(stocks=2, periods=800), horizon=horizon)


def test_a_conflict_names_the_column_that_tells_the_rows_apart():
    rows = "gvkey,datadate,indfmt,at,lt\n0,2000-06-30,INDL,1.5,7.5\n0,2000-06-30,FS,{},\n"
    assert rows_of(PRICES, **ONE, join=[{"path": saved(rows.format(1.5), "a.csv"), "lag": 200}])["lt"].max() == 7.5
    with pytest.raises(UserError, match=re.escape("told apart by 'source' ('INDL' and 'FS')")):
        table_of(PRICES, **ONE, join=[saved(rows.format(2.5).replace("indfmt", "source"), "a.csv")])

    both = pd.concat([PRICES.assign(exchange="N"), PRICES[:1].assign(exchange="Q", ret=0.5, date="2001-01-01 16:00")])
    with pytest.raises(UserError, match=re.escape("told apart by 'exchange' ('N' and 'Q')")) as caught:
        table_of(both)
    assert not re.search("(?i)delete|intraday", str(caught.value))


def test_a_join_whose_id_has_an_unknown_name_is_not_taken_for_one_series():
    prices = PRICES.assign(id="S" + PRICES.id.astype(str))
    side = saved(pd.DataFrame({"firm": [f"S{stock}" for stock in range(6)], "date": DAYS[:6], "x": 1.5}), "side.csv")
    with pytest.raises(UserError, match="'firm' seems to name the stock"):
        table_of(prices, **ONE, join=[side])


def test_a_join_that_lacks_most_stocks_says_so():
    side = saved(pd.DataFrame({"id": ["0", "1.US", "2.US"], "date": DAYS[0], "x": 1.5}), "side.csv")
    assert "only 1 of the data's 6 stocks" in str(table_of(PRICES, **ONE, join=[side]).warnings)


def test_delisting_returns_in_per_cent_are_refused():
    delistings = saved(FILES["data.delistings"].assign(dlret=[-25, 4.5]), "delistings.csv")
    with pytest.raises(UserError, match="line 2, column 'dlret': -25 would lose more than everything"):
        table_of(PRICES, **ONE, delistings=delistings)
