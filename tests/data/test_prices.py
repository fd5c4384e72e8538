import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, loaded, rows_of, saved, table_of
from hypothesis import given, settings
from hypothesis import strategies as st

from stocklstm import StockDataModule, UserError
from stocklstm.data.convert.features import BUILT_IN
from stocklstm.data.synthetic.files import write_sample
from stocklstm.data.synthetic.market import Market

DAYS = pd.bdate_range("2020-01-01", periods=600)


def stock(permno, days, ret=0.01, first=0, **columns):
    return pd.DataFrame({"PERMNO": permno, "date": DAYS[first : first + days], "RET": ret, **columns})


def beside_others(frame, days=20):
    return pd.concat([frame, stock(8, days, 0.002), stock(9, days, -0.003)])


def own_rows(frame, **options):
    return rows_of(beside_others(frame), **options).query("id == 1").reset_index(drop=True)


@pytest.fixture(scope="module")
def legacy(tmp_path_factory):
    path = tmp_path_factory.mktemp("crsp") / "legacy.csv"
    write_sample(path, Market(stocks=24, days=300, seed=1), "legacy")
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_missing_returns_and_a_total_loss():
    spelled = ["", ".", "A", "B", "C", "D", "E", "S", "T", "P", "-44", "-66.0", "-99", "3.0", "-1"]
    np.testing.assert_array_equal(own_rows(stock(1, 15, spelled)).ret, [np.nan] * 13 + [3, -1])


@pytest.mark.parametrize(
    ("ret", "dlret", "code", "exchange", "expected"),
    [
        (-0.6, -0.9, 574, 1, -0.96),
        ("", -0.9, 574, 1, -0.9),
        (0, "", 500, 1, -0.3),
        (0, "S", 584, 2, -0.3),
        (0.1, -55, 520, 3, 1.1 * 0.45 - 1),
        (0.1, "", 233, 1, 0.1),
        (0.1, 0.5, 100, 1, 0.1),
    ],
)
def test_legacy_delisting(ret, dlret, code, exchange, expected):
    rows = own_rows(stock(1, 2, [0, ret], DLRET=["", dlret], DLSTCD=["", code], EXCHCD=exchange))
    assert rows.ret[1] == pytest.approx(expected)


@pytest.mark.parametrize("same_day", [False, True])
def test_a_ciz_delisting_counts_once_inside_earlier_forward_returns(same_day):
    frame = stock(
        1,
        4,
        [0.1, 0.1, 0.1, -0.5],
        DlyDelFlg=list("NNNY"),
        DelRet=[None] * 3 + [-0.5],
        SecurityType=["EQTY"] * 3 + ["N/A"],
    )
    frame.loc[3, "date"] = DAYS[2 if same_day else 3]
    rows = rows_of(beside_others(frame).rename(columns={"date": "DlyCalDt", "RET": "DlyRet"})).query("id == 1")
    assert rows.ret.tolist() == pytest.approx([0.1, 0.1, -0.45] if same_day else [0.1, 0.1, 0.1, -0.5])
    assert rows.forward_return[0] == pytest.approx(1.1 * 1.1 * 0.5 - 1)


def test_a_stock_that_delists_two_days_into_the_horizon():
    rows = own_rows(stock(1, 8, DLRET=[None] * 7 + [-0.5]))
    assert rows.forward_return[5] == pytest.approx(1.01**2 * 0.5 - 1)
    assert rows.cumret_5d_y[5] == 0


def test_a_stock_that_leaves_early_keeps_its_last_labels_and_the_files_end_has_none():
    rows = rows_of(beside_others(stock(1, 8)))
    np.testing.assert_allclose(rows.query("id == 1").forward_return[4:], [1.01**3 - 1, 1.01**2 - 1, 0.01, np.nan])
    assert rows.query("id == 8").forward_return.isna().tolist() == [False] * 15 + [True] * 5


def test_a_split_moves_no_feature():
    def features(split):
        price = 80 / split
        columns = {"PRC": price, "OPENPRC": price * 0.99, "ASKHI": price * 1.02, "BIDLO": price * 0.97}
        frame = stock(1, 80, 0.0, **columns, VOL=500 * split, SHROUT=1000 * split, CFACPR=split[-1] / split)
        return rows_of(frame)[list(BUILT_IN)]

    pd.testing.assert_frame_equal(features(np.repeat([1, 2], 40)), features(np.ones(80)), atol=1e-6)


def test_quotes_and_zeros():
    frame = stock(1, 3, PRC=[-10, 0, 10], SHROUT=2, ASKHI=[-11, 1, 9], BIDLO=[-9, 1, 12], VOL=[5, -99, 0])
    rows, counts = rows_of(frame), table_of(frame).counts
    np.testing.assert_allclose(rows.market_cap, [20, np.nan, 20])
    np.testing.assert_allclose(rows.range_1, [0.2, np.nan, np.nan])
    rules = [
        "negative prices read as bid-ask quotes",
        "highs below lows read as missing",
        "volume codes read as missing",
    ]
    assert [counts[rule] for rule in rules] == [1, 1, 1]


def test_repeated_rows():
    twice = pd.concat([stock(1, 3, DISTCD=1232), stock(1, 1, first=1, DISTCD=1272)])
    assert len(rows_of(twice)) == 3
    with pytest.raises(UserError, match=r"2020-01-02(.|\n)*line 3: 'RET' is 0.01\n.*line 5: 'RET' is 0.02"):
        table_of(twice.assign(RET=[0.01, 0.01, 0.01, 0.02]))


@pytest.mark.parametrize("halt", ["rows missing", "rows coded", "alone in the file"])
def test_no_window_spans_a_two_year_halt(halt):
    parts = [stock(1, 30), stock(1, 40, first=530)]
    parts += {"rows missing": [stock(2, 570)], "rows coded": [stock(1, 500, -99, first=30)], "alone in the file": []}[
        halt
    ]
    samples = StockDataModule(saved(pd.concat(parts)), split="none", thresholds=[0.0]).load()
    end_rows = rows_of(Path("data.csv")).iloc[samples.all_end_rows()].query("id == 1").date
    assert pd.to_datetime(end_rows).tolist() == [*DAYS[20:30], *DAYS[540 if halt == "rows coded" else 550 : 570]]


def test_both_layouts_of_one_market_agree():
    market, columns = Market(stocks=40, days=400, seed=2), ["id", "date", "ret", "forward_return", "cumret_5d_y"]
    for layout in ("legacy", "ciz"):
        write_sample(Path(f"{layout}.csv"), market, layout)
    for options in ({}, {"common_stocks": True}):
        first, second = (rows_of(Path(f"{layout}.csv"), **options) for layout in ("legacy", "ciz"))
        pd.testing.assert_frame_equal(first[columns], second[columns], check_exact=True)
    assert table_of(Path("legacy.csv")).counts["delisting returns compounded in"] > 5
    assert set(first.id[~first.eligible]) == {10019, 10039}


def test_labels_match_a_plain_loop(legacy):
    rows = rows_of(legacy, horizon=3, quantiles=4, min_price=25)
    calendar, expected = sorted(rows.date.unique()), []
    for _, own in rows.groupby("id"):
        returns = own.dropna(subset="ret").set_index("date").ret.to_dict()
        for date in own.date:
            ahead = calendar[calendar.index(date) + 1 :][:3]
            known = [1 + returns[day] for day in ahead if day in returns]
            expected.append(np.prod(known) - 1 if known and len(ahead) == 3 else np.nan)
    np.testing.assert_allclose(rows.forward_return, expected, atol=1e-12)
    kept = rows[rows.eligible].dropna(subset="forward_return")
    assert 0 < len(kept) < 0.9 * len(rows)
    quartiles = kept.groupby("date").forward_return.transform(lambda day: pd.qcut(day, 4, labels=False))
    assert kept.cumret_3d_y.tolist() == quartiles.tolist()


def test_thresholds():
    frame = stock(1, 5, [0, -0.05, 0.0, 0.05, 0.01])
    np.testing.assert_array_equal(rows_of(frame, horizon=1, thresholds=[-0.02, 0.02]).cumret_1d_y, [0, 1, 2, 1, np.nan])


def test_a_filter_is_decided_on_the_day_of_the_prediction():
    frame = stock(1, 20, PRC=[10] * 6 + [1] * 14)
    samples = StockDataModule(saved(frame), split="none", look_back=3, min_price=5, thresholds=[0.0]).load()
    assert samples.end_rows("train").tolist() == [2, 3, 4, 5]  # row 5 stays, though the next day's price fails


def test_features_match_pandas_on_each_stock(legacy):
    rows = rows_of(legacy)
    market = rows.ret.clip(-0.5, 0.5).groupby(rows.date).transform("mean")
    for _, own in rows.groupby("id"):
        price = (1 + own.ret.fillna(0)).cumprod()
        expected = {
            "ret_20": price / price.shift(20) - 1,
            "excess_5": (own.ret - market[own.index]).rolling(5, min_periods=2).mean(),
            "volatility_60": own.ret.rolling(60, min_periods=30).std(),
            "ma_20": price / price.rolling(20, min_periods=10).mean() - 1,
            "from_high_250": price / price.rolling(250, min_periods=125).max() - 1,
            "size": np.log(own.market_cap) - np.log(rows.market_cap).groupby(rows.date).transform("mean")[own.index],
        }
        np.testing.assert_allclose(own[list(expected)], pd.DataFrame(expected), atol=1e-6)


@settings(max_examples=8)
@given(day=st.integers(5, 290), delete=st.booleans(), scaling=st.sampled_from(["rank", "none"]))
def test_the_future_changes_no_feature(legacy, day, delete, scaling):
    cut = sorted(legacy.date.unique())[day]
    future, altered = legacy.date > cut, legacy.copy()
    for column in ("RET", "PRC", "VOL", "SHROUT", "OPENPRC", "ASKHI", "BIDLO"):
        altered.loc[future, column] = (legacy.date.str[-2:] + legacy.PERMNO.str[-1]).radd("0.")[future]
    altered["CFACPR"] = altered["CFACSHR"] = "3"  # a later split rewrites the factors of all earlier rows

    def known(frame):
        data = loaded(StockDataModule(saved(frame), split="none", scaling=scaling, min_price=15))
        past = pd.read_parquet(data.samples.table.parquet).date.astype(str) <= cut
        return data.windows().panel.numpy()[past]

    np.testing.assert_array_equal(known(legacy[~future] if delete else altered), known(legacy))


def test_fewer_columns_give_fewer_features_and_say_so(legacy):
    assert len(table_of(legacy).features) == 36
    table = table_of(legacy[["PERMNO", "date", "RET"]])
    assert len(table.features) == 24
    assert "turnover" in table.warnings[-1]
    with pytest.raises(UserError, match="'size' needs a column for market_cap"):
        table_of(legacy[["PERMNO", "date", "RET"]], features=["size"])


def test_users_pick_features_and_add_their_own(legacy):
    frame = legacy.assign(book=legacy.PERMNO)
    assert table_of(frame, features=["ma_5", "book"]).features == ["ma_5", "book"]
    assert table_of(frame, extra_features=["book"], exclude=["size"]).features == [*list(BUILT_IN)[:-1], "book"]


def test_the_docs_list_each_feature():
    listed = re.findall(r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs/features.md").read_text(), re.MULTILINE)
    assert listed == [(name, feature.meaning) for name, feature in BUILT_IN.items()]


def test_returns_in_per_cent_are_refused():
    with pytest.raises(UserError, match="'RET' seems to be in per cent"):
        table_of(stock(1, 40, [-1.5, 2.0] * 20))


def test_a_merges_suffix_is_no_label_and_an_unused_label_is_mentioned():
    table = table_of(stock(1, 9, TICKER_x="A", TICKER_y="A", target=1))
    assert table.kind == "CRSP legacy export" and "'target' is not used" in table.warnings[-1]


def test_a_delisting_on_every_row_is_refused_and_zeros_are_not():
    with pytest.raises(UserError, match=r"data\.csv, line 3: .* earlier day too"):
        own_rows(stock(1, 8, DLSTCD=574))
    assert own_rows(stock(1, 8, DLRET=[0] * 7 + [-0.5])).ret.tolist() == pytest.approx([0.01] * 7 + [-0.495])


def test_a_column_that_bears_on_returns_must_be_in_every_file():
    Path("years").mkdir()
    saved(stock(1, 8), "years/a.csv")
    saved(stock(2, 8, DLRET=[None] * 7 + [-0.9]), "years/b.csv")
    with pytest.raises(UserError, match=r"b\.csv: it has the column 'DLRET'.*a\.csv lacks"):
        table_of(Path("years"))


def test_long_halts_and_thin_weekends_are_counted():
    halted = stock(1, 15, [0.01] * 5 + [None] * 10, DLRET=[None] * 14 + [-0.9])
    assert table_of(beside_others(halted)).counts["no label: halted for the whole horizon"] == 1
    daily = pd.DataFrame({"PERMNO": 1, "date": pd.date_range(DAYS[0], DAYS[19]), "RET": 0.01})
    assert table_of(beside_others(daily)).counts["weekend dates of a few stocks, market days for all"] == 8


@pytest.mark.parametrize("odd", [pd.arrays.SparseArray([0.0] * 8), np.ones(8, complex), [b"\xff"] * 8])
def test_a_dataframe_column_that_cannot_be_stored_is_named(odd):
    with pytest.raises(UserError, match="column 'odd'"):
        StockDataModule(stock(1, 8, odd=odd))


@pytest.mark.parametrize(
    ("dlret", "code", "exchange", "expected"),
    [(-1, 574, 1, -1), ("", 574, 33, -0.55), ("", 501, 1, 0), ("", 519, 1, 0)],
)
def test_a_worthless_stock_loses_all_and_one_that_changes_exchange_nothing(dlret, code, exchange, expected):
    rows = own_rows(stock(1, 2, 0, DLRET=["", dlret], DLSTCD=["", code], EXCHCD=exchange))
    assert rows.ret[1] == pytest.approx(expected)


def test_a_stock_that_lists_on_the_last_day_of_another_is_not_folded_into_it():
    rows = rows_of(pd.concat([stock(1, 3, 0.01), stock(2, 3, 0.02, first=2)]))
    assert rows.ret.tolist() == pytest.approx([0.01] * 3 + [0.02] * 3)


def test_the_horizon_counts_market_days_where_a_stock_lacks_rows():
    rows = own_rows(stock(1, 20).drop([2, 3, 4]))
    assert rows.forward_return[:3].tolist() == pytest.approx([1.01**2 - 1, 1.01**2 - 1, 1.01**5 - 1])


def test_the_least_price_passes_its_filter_and_a_missing_price_does_not():
    assert rows_of(stock(1, 4, PRC=[6, 5, None, 4]), min_price=5).eligible.tolist() == [True, True, False, False]


@pytest.mark.parametrize("scaling", ["robust", "rank"])
def test_a_stock_that_is_filtered_out_moves_no_scaled_feature_of_the_others(scaling):
    def scaled(frame):
        options = {"split": "none", "features": ["ret_1"], "min_price": 5, "scaling": scaling}
        return StockDataModule(saved(frame), **options).windows().panel[:30]

    kept = pd.concat([stock(permno, 10, permno / 100, PRC=10) for permno in (1, 2, 3)])
    np.testing.assert_array_equal(scaled(pd.concat([kept, stock(4, 10, 0.5, PRC=1)])), scaled(kept))
