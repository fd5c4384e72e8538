"""`data.formulas` and the feature sets: each operator against pandas, and no look-ahead."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, factor_market, feature_frame, rows_of, saved, table_of
from hypothesis import given, settings
from hypothesis import strategies as st

import stocklstm
from stocklstm import StockLSTM, UserError
from stocklstm.ingest import add_formulas, external_sort
from stocklstm.ingest.features import BARS, BUILT_IN, PEERS, SETS, SLOW, history_needed
from stocklstm.ingest.formulas import compute as computing
from stocklstm.ingest.formulas.across_stocks import _explained
from stocklstm.ingest.formulas.graph import Graph
from stocklstm.ingest.formulas.operators import OPERATORS
from stocklstm.ingest.risk_model import fit_risk

ALL_SETS = list(SETS)


def bars(stocks=12, days=150, seed=0):
    """Synthetic bars, with some rows missing."""
    rows, _ = factor_market(stocks, days, seed)
    random = np.random.default_rng(seed)
    rows["open"] = rows.close * np.exp(random.normal(0, 0.01, len(rows)))
    rows["high"] = rows[["open", "close"]].max(axis=1) * (1 + random.exponential(0.01, len(rows)))
    rows["low"] = rows[["open", "close"]].min(axis=1) * (1 - random.exponential(0.01, len(rows)))
    rows = rows[random.random(len(rows)) < 0.97].drop(columns="ret").reset_index(drop=True)
    return rows.assign(book=random.normal(size=len(rows)), sector=np.array(["oil", "gas", "tin"])[rows.id % 3])


PRICES = bars()


def values_of(text, rows):
    graph = Graph()
    node = graph.formula("f", text, lambda name, _: graph.column(name))
    return computing.compute([node], rows.id.to_numpy(), {name: rows[name].to_numpy() for name in "xy"}, dtype=float)[0]


def trend(values):
    """The slope, R² and last residual of a window."""
    place = np.flatnonzero(~np.isnan(values))
    if len(place) < 2:
        return [np.nan] * 3
    slope, intercept = np.polyfit(place, values[place], 1)
    fit = np.corrcoef(place, values[place])[0, 1] ** 2 if np.ptp(values[place]) else np.nan
    return slope, fit, values[-1] - intercept - slope * (len(values) - 1)


def by_hand(function):
    return lambda window, y: window.apply(function, raw=True)


BY_PANDAS = {
    **{
        name: lambda window, y, name=name: getattr(window, name.lower())()
        for name in ("Mean", "Sum", "Std", "Var", "Max", "Min", "Count")
    },
    "Med": lambda window, y: window.median(),
    "Quantile": lambda window, y: window.quantile(0.8),
    "Rank": lambda window, y: window.rank(pct=True),
    "Skew": by_hand(lambda x: pd.Series(x).skew()),
    "Kurt": by_hand(lambda x: pd.Series(x).kurt() if np.nanstd(x) or len(x[x == x]) < 4 else -3),
    "Cov": lambda window, y: window.cov(y),
    "Corr": lambda window, y: window.corr(y).where(lambda found: found.abs() < 1.001),
    "Mad": by_hand(lambda x: np.nanmean(np.abs(x - np.nanmean(x)))),
    "IdxMax": by_hand(lambda x: np.nanargmax(x) + 1),
    "IdxMin": by_hand(lambda x: np.nanargmin(x) + 1),
    "WMA": by_hand(lambda x: np.nanmean(x * np.arange(1, len(x) + 1) / sum(range(len(x) + 1)))),
    **{name: by_hand(lambda x, k=k: trend(x)[k]) for k, name in enumerate(["Slope", "Rsquare", "Resi"])},
}


def series(seed, blanks, has_ties=False):
    random = np.random.default_rng(seed)
    values = random.normal(5, 2, (2, 50))
    values = np.where(random.random(values.shape) < blanks, np.nan, values.round() if has_ties else values)
    return pd.DataFrame({"id": np.repeat([0, 1, 2], [1, 30, 19]), "x": values[0], "y": values[1]})


@pytest.mark.parametrize("name", BY_PANDAS)
@settings(max_examples=5)
@given(window=st.sampled_from([0, 4, 9]), blanks=st.sampled_from([0, 0.3]), seed=st.integers(0, 99))
def test_a_rolling_operator_matches_pandas(name, window, blanks, seed):
    rows = series(seed, blanks, has_ties=name in ("Rank", "Med", "Quantile", "IdxMax", "IdxMin"))
    arguments = {"Corr": "x, y, {}", "Cov": "x, y, {}", "Quantile": "x, {}, 0.8"}.get(name, "x, {}").format(window)
    expected = [BY_PANDAS[name](own.x.rolling(window or 99, min_periods=1), own.y) for _, own in rows.groupby("id")]
    np.testing.assert_allclose(values_of(f"{name}({arguments})", rows), pd.concat(expected), rtol=1e-7, atol=1e-9)


OF_EACH_STOCK = {
    "Ref(x, 2)": lambda x, y: x.shift(2),
    "Ref(x, 0)": lambda x, y: x.where(x.isna() & x.notna(), x.iloc[0]),
    "Delta($x, 3)": lambda x, y: x.diff(3),
    "EMA(x, 5) + EMA(y, 0.3)": lambda x, y: x.ewm(span=5).mean() + y.ewm(alpha=0.3).mean(),
    "Mean(x, 6, min_periods=4)": lambda x, y: x.rolling(6, min_periods=4).mean(),
    "-x ** 2 / (y - 1e-2) + 3 * +x": lambda x, y: -(x**2) / (y - 0.01) + 3 * x,
    "Add(Sub(x, 1), Mul(Div(x, y), Power(y, 2)))": lambda x, y: x - 1 + x * y,
    "Greater(x, y) - Less(x, 4)": lambda x, y: np.maximum(x, y) - np.minimum(x, 4),
    "Abs(x - 5) + Sign(y - 5) + Log(Exp(x)) + Sqrt(y * y) + Expm1(x / 9)": lambda x, y: (
        (x - 5).abs() + np.sign(y - 5) + x + y.abs() + np.exp(x / 9) - 1
    ),
    "If((x > y) & ~(y <= 3) | (x == y), x, -1)": lambda x, y: x.where((x > y) & ~(y <= 3) | (x == y), -1),
    "And(Ge(x, 5), Not(Lt(y, 5))) + Or(Eq(x, 5), Gt(y, 6)) + Ne(x, y) + Le(x, y)": lambda x, y: (
        1 * ((x >= 5) & ~(y < 5)) + 1 * ((x == 5) | (y > 6)) + 1 * (x != y) + 1 * (x <= y)
    ),
    "Mean(1 / (x - 5), 3)": lambda x, y: (1 / (x - 5)).where(x != 5).rolling(3, min_periods=1).mean(),
}


@pytest.mark.parametrize("text", OF_EACH_STOCK)
def test_any_other_operator_of_one_stock_matches_pandas(text):
    rows = series(0, 0.2, has_ties=True)
    expected = pd.concat(OF_EACH_STOCK[text](own.x, own.y) for _, own in rows.groupby("id"))
    np.testing.assert_allclose(values_of(text, rows), expected.replace([np.inf, -np.inf], np.nan), atol=1e-9)


ACROSS = {
    "r": "cs_rank(Sign(book))",
    "z": "cs_zscore($book)",
    "m": "Mean(cs_mean(z * book), 3)",
    "s": "sector_mean(book)",
}


def in_small_chunks(monkeypatch):
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(add_formulas, "BLOCK_ROWS", 500)
    monkeypatch.setattr(computing, "PIECE_ROWS", 100)


@pytest.mark.parametrize("is_feature_file", [False, True])
def test_the_operators_across_stocks_match_pandas_among_the_eligible(is_feature_file, monkeypatch):
    in_small_chunks(monkeypatch)
    members = saved(pd.DataFrame({"id": range(9), "start": "2000-01-01", "end": "2009-01-01"}), "members.csv")
    prices = PRICES.assign(book=PRICES.book.mask(PRICES.index % 7 == 0))
    found = rows_of(
        prices.assign(cumret_1d_y=prices.id % 2) if is_feature_file else prices, formulas=ACROSS, universe=members
    )
    ours = prices[prices.id < 9]
    by_date = ours.book.groupby(ours.date)
    z = (ours.book - by_date.transform("mean")) / by_date.transform("std")
    expected = {
        "r": np.sign(ours.book).groupby(ours.date).rank(pct=True),
        "z": z,
        "m": (z * ours.book).groupby(ours.date).transform("mean").groupby(ours.id).rolling(3, 1).mean(),
        "s": ours.groupby(["date", "sector"]).book.transform("mean"),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name][ours.index], values, rtol=1e-4, atol=1e-5)
    assert found.r[prices.id >= 9].between(0, 1).mean() > 0.8  # the others are placed among the eligible


def test_every_operator_is_tested_and_in_the_docs():
    tested = " ".join([*BY_PANDAS, *OF_EACH_STOCK, *ACROSS.values(), "peer_mean"])
    docs = (ROOT / "docs/formulas.md").read_text("utf-8")
    assert [name for name in OPERATORS if not re.search(rf"\b{name}\b", tested) or f"`{name}" not in docs] == []


def test_a_stocks_peers_are_its_expected_return_given_the_others():
    returns = factor_market(16, 120)[0].pivot(index="date", columns="id", values="ret").to_numpy()
    eligible = np.tile(np.arange(16) > 1, (2, 1))
    today = np.where([[0] * 16, np.arange(16) == 5], np.nan, returns[-2:])
    risk = fit_risk(returns[:-2], eligible[0], 1)
    covariance = risk.loadings @ risk.loadings.T + np.diag(risk.own_variance)
    for day, stock in np.ndindex(2, 16):
        others = eligible[day] & ~np.isnan(today[day]) & (np.arange(16) != stock)
        expected = covariance[stock, others] @ np.linalg.solve(covariance[others][:, others], today[day, others])
        assert _explained(returns[:-2], today, eligible)[day, stock] == pytest.approx(expected)


EVERY_KIND = {
    f"f{number}": f"{name}(close, volume, 9)" if name in ("Corr", "Cov") else f"{name}(book * $high, 9)"
    for number, name in enumerate(BY_PANDAS)
    if name != "Quantile"
}
EVERY_KIND |= ACROSS | {
    "q": "Quantile(low, 0, 0.3)",
    "e": "EMA(Delta(open, 2), 4) / Ref(factor, 0)",
    "p": "peer_mean(book)",
}


@settings(max_examples=3)
@given(day=st.integers(40, 140), is_cut=st.booleans())
def test_changing_later_rows_changes_no_value(day, is_cut):
    last = PRICES.date.unique().max() - pd.offsets.BDay(149 - day)
    other = bars(stocks=20, seed=1)
    changed = pd.concat([PRICES[PRICES.date <= last], other[(other.date > last) & (not is_cut)]])
    tables = [rows_of(each, formulas=EVERY_KIND, feature_sets=ALL_SETS) for each in (PRICES, changed)]
    names = [*EVERY_KIND, *BARS, *PEERS, *SLOW]
    before, after = (each[pd.to_datetime(each.date) <= last][names].reset_index(drop=True) for each in tables)
    assert before[[*EVERY_KIND, *BARS, "residual_1", "gap_20"]].notna().any().all()
    pd.testing.assert_frame_equal(before, after, check_exact=True)


def test_chunks_change_no_value(monkeypatch):
    options = {"formulas": EVERY_KIND, "feature_sets": ALL_SETS}
    whole = rows_of(PRICES, **options)
    in_small_chunks(monkeypatch)
    pd.testing.assert_frame_equal(rows_of(PRICES.assign(more=1), **options), whole, rtol=1e-5)


PRICE_FORMULAS = {"c_": "$close", "o_": "Open", "v_": "$volume", "w_": "$vwap"}


def test_a_later_split_changes_no_price_and_an_earlier_one_causes_no_jump():
    prices = PRICES.assign(vwap=(PRICES.open + PRICES.close) / 2)
    bar = ["open", "high", "low", "close", "vwap"]
    expected = rows_of(prices, formulas=PRICE_FORMULAS)[list(PRICE_FORMULAS)]
    first = prices.groupby("id").close.transform("first")
    np.testing.assert_allclose(
        expected,
        prices[["close", "open", "volume", "vwap"]] * np.array([1 / first] * 2 + [first, 1 / first]).T,
        rtol=1e-6,
    )
    rewritten = prices.assign(**{name: prices[name] / 3 for name in bar}, volume=3 * prices.volume)
    np.testing.assert_allclose(rows_of(rewritten, formulas=PRICE_FORMULAS)[list(PRICE_FORMULAS)], expected, rtol=1e-6)

    ratio = np.where((prices.id == 1) & (prices.date >= "2001-04-02"), 2, 1)
    raw = prices.assign(**{name: prices[name] / ratio for name in bar}, volume=ratio * prices.volume)
    actions = saved("id,ex_date,split_ratio\n1,2001-04-02,2\n", "actions.csv")
    found = rows_of(raw, formulas=PRICE_FORMULAS | {"t_": "traded_close"}, actions=actions)
    np.testing.assert_allclose(found[list(PRICE_FORMULAS)], prices[["close", "open", "volume", "vwap"]], rtol=1e-6)
    np.testing.assert_allclose(found.t_, raw.close, rtol=1e-6)


def test_a_formula_may_name_joined_columns_and_other_features_that_the_model_does_not_read():
    side = saved(pd.DataFrame({"date": PRICES.date.unique(), "Mkt-RF": 2.0, "vix": 3.0}), "side.csv")
    formulas = {"helper": '"Mkt-RF" * VIX', "idea": "helper * ma_5 + book"}
    options = {"formulas": formulas, "join": [{"path": side, "lag": 0}], "exclude": ["helper", "vix"]}
    assert table_of(PRICES, **options).features[-2:] == ["Mkt-RF", "idea"]
    found = rows_of(PRICES, **options)
    np.testing.assert_allclose(found.idea, 6 * found.ma_5 + PRICES.book, atol=1e-5)
    assert table_of(PRICES, **options, features=["idea", "ret_1"]).features == ["ret_1", "Mkt-RF", "idea"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ref($close, -1)", "character 13 .*would read the future"),
        ("1 + $clse", r"character 5 \('\$clse'\): there is no column .*'close'"),
        ("forward_return", "is the outcome"),
        ("cumret_5d_y", "is the outcome"),
        ("mean(close, 5)", "Write Mean"),
        ("Mean(close)", r"Write it as Mean\(x, N\)"),
        ("Max(open, close)", "use Greater or Less"),
        ("Mean(close, 2.5)", "a whole number"),
        ("Mean(close, 1e9)", "to 10,000"),
        ("Quantile(close, 5, 80)", "from 0 to 1"),
        ("Mean(close, 5", "cannot be read"),
        ("close ^ 2", r"with \*\*"),
        ("close > 1 & open > 1", "in brackets"),
        ("__import__('os').getcwd()", "only numbers, names"),
        ("close.shift(-1)", "only numbers, names"),
        ("close[1]", "only numbers, names"),
        ("idea + 1", "defined by itself"),
        ("3", "a constant"),
        ("$vwap", "needs a column for vwap"),
        ("raw_close", "no column"),
        ("-" * 150 + "close", "100 operators deep"),
        ("+".join(["close"] * 999), "2,000 characters"),
    ],
)
def test_a_wrong_formula_is_refused_with_its_name_and_the_place(text, message):
    with pytest.raises(UserError, match=f"in 'idea', at .*{message}"):
        table_of(PRICES[:300], formulas={"idea": text})


def test_formulas_that_double_each_other_stay_small_and_a_taken_name_is_refused():
    formulas = {"a0": "close"} | {f"a{number + 1}": f"a{number} + a{number}" for number in range(60)}
    found = rows_of(PRICES, formulas=formulas)
    np.testing.assert_allclose(found.a60, found.a0 * 2.0**60)
    with pytest.raises(UserError, match="'Gap' is the name of"):
        table_of(PRICES, formulas={"Gap": "close"})


def test_a_formula_of_a_column_that_is_the_future_is_refused(command):
    leaky = PRICES.assign(book=PRICES.groupby("id").close.shift(-5) / PRICES.close)
    told = command("prepare", "--data.path", saved(leaky), "--data.formulas", '{idea: "Log(book)"}', status=2)
    assert "'idea' looks like the future" in told


def test_the_history_follows_from_the_formulas():
    formulas = {"a": "Mean(Ref(ma_20, 10), 5)", "b": "Delta(cs_rank(Std(ret, 7)), 2)", "c": "Sum(ret, 0)"}
    assert history_needed(["a", "b", "ret_5"], formulas) == (19 + 10 + 4, 6 + 2)
    assert history_needed(["c"], formulas)[0] == np.inf
    assert history_needed(BUILT_IN, None) == (250, 0)


def test_a_checkpoint_holds_its_formulas_and_scores_the_last_date_from_a_tail():
    prices = bars(days=260)
    formulas = {"a": "Delta(cs_rank(Mean(close, 9) / close), 3)", "b": "Resi(Log(volume), 20) + EMA(book, 3)"}
    data = {"data.formulas": formulas, "data.features": ["ret_1"], "data.look_back": 3}
    run = stocklstm.fit(None, TINY | data | {"data.path": saved(prices[prices.date < "2001-10-01"])})
    last = stocklstm.predict(run, saved(prices, "new.csv"), start="last")
    whole = stocklstm.predict(run, "new.csv")
    np.testing.assert_allclose(last.score, whole.score[whole.date == last.date[0]], atol=1e-6)
    with pytest.raises(UserError, match="none of these dates has enough history"):
        stocklstm.predict(run, prices[prices.date > "2001-12-01"], start="last")


def test_a_file_that_lacks_a_sets_columns_gets_the_rest_and_is_told():
    closes = table_of(PRICES[["id", "date", "close"]], feature_sets=ALL_SETS)
    assert {"scaled_ret", *PEERS} < set(closes.features) and "upper_shadow" in str(closes.warnings)
    assert table_of(PRICES, feature_sets=["bars"]).features == list(BARS)
    assert "its own columns alone" in str(table_of(feature_frame(), feature_sets=ALL_SETS).warnings)
    monthly = PRICES[PRICES.date.dt.is_month_end]
    assert "`standard` alone" in str(table_of(monthly, feature_sets=ALL_SETS).warnings)


def test_members_read_their_own_sets_also_when_exported(command):
    sets = [["standard"], ["bars"], ["standard", "bars"]]
    data = {"data.path": saved(PRICES), "data.feature_sets": ["standard", "bars"], "data.formulas": {"a": "book"}}
    run = stocklstm.fit(None, TINY | data | {"model.ensemble": 3, "model.member_sets": sets, "data.target": "rank"})
    model = StockLSTM.load_from_checkpoint(run.best_checkpoint).eval()
    features = run.summary["data"]["features"]
    read = [[features[column] for column in columns] for columns in model.member_columns]
    assert read == [[*BUILT_IN, "a"], ["a", *BARS], features]

    command("export", run.folder, "--output=plain.pth")
    plain = torch.nn.LSTM(len(features), 8, 2)
    plain.load_state_dict({name[7:]: each for name, each in torch.load("plain.pth").items() if name[:6] == "1.lstm"})
    x = torch.randn(21, 4, len(features))
    own = model.members[1].lstm
    padded = torch.nn.functional.pad(x[..., model.member_columns[1]], (0, own.input_size - len(read[1])))
    torch.testing.assert_close(plain(x)[0], own(padded)[0])
