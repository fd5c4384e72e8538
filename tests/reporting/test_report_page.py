"""What the page and the terminal say."""

import base64
import io
import re
from pathlib import Path

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import TINY, price_frame, saved, table_of
from report_helpers import evaluation_json, page_in

import stocklstm
from stocklstm.data.overview import doubts_about
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample
from stocklstm.reporting.section import Column

PICTURE = re.compile(r'src="data:image/png;base64,([^"]*)"')


def assert_whole_offline(page, pictures):
    """The page holds this many pictures, each with something of its own drawn in it, and fetches nothing."""
    encoded = PICTURE.findall(page)
    assert len(encoded) == len(set(encoded)) == pictures
    for text in encoded:
        pixels = matplotlib.image.imread(io.BytesIO(base64.b64decode(text)))[..., :3]
        is_coloured = np.ptp(pixels, axis=2) > 0.2  # axes and text are grey, and the data is not
        assert is_coloured.sum() > 100
    assert re.findall(r"://|src=|href=|url\(|@import|<script", PICTURE.sub("", page)) == []


@pytest.mark.parametrize("signal", [0.3, 0.0])
@pytest.mark.draws
def test_the_report_finds_the_planted_signal_and_no_skill_in_random_walks(signal):
    write_sample(Path("market.parquet"), Market(stocks=70, days=900, signal=signal), "legacy")
    run = stocklstm.fit("cpu", TINY | {"data.path": "market.parquet", "model.hidden_size": 16})
    found = stocklstm.report(run)
    result = evaluation_json(run.folder)
    assert result["answer"]["has_skill"] == bool(signal)
    assert ("class prior" in result["answer"]["beats"]) == bool(signal)
    assert result["method"]["samples"] == run.summary["data"]["labels"]["test"]
    assert result["method"]["groups"] == 10
    assert len(result["portfolios"]) == 15
    if signal:
        assert result["portfolios"][0]["t"] > 3

    by_date = found.predictions.dropna(subset="forward_return").groupby("date")
    rank_ic = [scipy.stats.spearmanr(day.score, day.forward_return).statistic for _, day in by_date]
    written = pd.read_csv(run.folder / "tables/daily_ic.csv", parse_dates=["date"])
    assert written.date.tolist() == list(by_date.groups)
    assert len(written) == result["method"]["days"]
    np.testing.assert_allclose(written.rank_ic, rank_ic, atol=1e-9)

    page = page_in(run.folder)
    assert "Synthetic data" in page
    assert result["answer"]["headline"] in page
    assert result["data"]["fingerprint"] in page
    assert f">{np.mean(rank_ic):.4f} ({result['ic'][0]['rank_ic_t']:.2f})</td>" in page
    assert_whole_offline(page, pictures=7)
    lead = page.split("<details>")[0]
    assert [lead.count(tag) for tag in ("<img", "<table")] == [1, 1]
    assert "Confusion" not in lead

    in_notebook = found._repr_html_()
    assert "srcdoc" in in_notebook
    assert "<table" not in in_notebook


@pytest.mark.draws
def test_text_stays_text_and_a_file_without_returns_says_so(command, small_file):
    classes = ["=1+1", "<b>x</b>", "@up"]
    frame = pd.read_csv(small_file).drop(columns=["forward_return", "TICKER"]).rename(columns={"gap": "<b>x</b>"})
    frame["PERMNO"] = frame.PERMNO.astype(str).replace({"10001": "=1+1", "10002": "<b>x</b>"})
    frame["cumret_5d_y"] = frame.cumret_5d_y.map(dict(enumerate(classes)))
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "data.classes": classes, "model.learning_rate": 0})

    output = command("report", run.folder)
    assert "no forward returns" in output
    assert "collapsed to one class" in output
    page = page_in(run.folder)
    assert "<b>x" not in page
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "Portfolios" not in page
    assert pd.read_csv(run.folder / "tables/confusion.csv")["class"].tolist() == ["'=1+1", "<b>x</b>", "'@up"]

    assert "apostrophe" in command("predict", "--ckpt_path", run.folder, "--output=p.csv")
    assert {"'=1+1", "<b>x</b>", "10003"} <= set(pd.read_csv("p.csv").id)


@pytest.mark.draws
def test_the_report_doubts_returns_of_another_horizon_and_a_short_test(command, small_file):
    fitting = command("report", stocklstm.fit(None, TINY | {"data.path": small_file}).folder)
    folder = stocklstm.fit(None, TINY | {"data.path": small_file, "data.horizon": 20}).folder
    longer = command("report", folder)
    for doubt in ("do not follow forward_return", "Cannot tell"):
        assert doubt not in fitting
        assert doubt in longer
    assert "Portfolios" not in (folder / "report.html").read_text(encoding="utf-8")
    assert "Taken on as the doubt `forward_return`" in command("report", folder, "--data.accept+=forward_return")
    assert "Portfolios" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_page_names_the_period_the_same_close_and_the_survivors(command):
    prices = price_frame("ME", 15, 150)
    run = stocklstm.fit(None, TINY | {"data": {"path": saved(prices), "horizon": 1, "label_lag": 0, "look_back": 3}})
    output = command("report", run.folder)
    assert "with a month's delay" in output
    assert "only survivors" in output
    page_without_config = page_in(run.folder).split("<pre>")[0]
    assert "held for 1 month" in page_without_config
    assert " days" not in page_without_config
    assert ">volatility<" in page_without_config

    result = evaluation_json(run.folder)
    scored = stocklstm.predict(run, start=result["method"]["first_date"])
    scored["later"] = scored.groupby("id").forward_return.shift(-1)
    ranked = scored.dropna(subset="later").sort_values("score").groupby("date").later
    long_short = ranked.apply(lambda later: later[-5:].mean() - later[:5].mean())
    assert result["portfolios_delayed"][0]["annual_return"] == pytest.approx(12 * long_short.mean())
    assert {"equal_t", "value_t"} <= result["groups"][0].keys()


def test_two_months_show_no_sharpe_ratio():
    prices = price_frame(periods=305)  # to the start of March 2002
    scores = prices[["id", "date"]].assign(score=prices.ret)
    whole = stocklstm.report(scores, prices)
    assert whole.tables["years"].query("weighting == 'equal'").sharpe.isna().tolist() == [False, True]
    assert f">{whole.tables['portfolios'].sharpe[0]:.2f}<" in whole.page

    short = stocklstm.report(scores, prices, start="2002-01-01")
    assert f">{short.tables['portfolios'].sharpe[0]:.2f}<" not in short.page
    assert "shows no Sharpe ratio" in short.page


@pytest.mark.parametrize(("stocks", "exits", "is_warned_of"), [(12, 0, True), (250, 1, True), (12, 1, False)])
def test_survivors_are_judged_by_the_rate_at_which_stocks_leave(stocks, exits, is_warned_of):
    prices = price_frame(stocks=stocks, periods=200)
    prices = prices[(prices.id >= exits) | (prices.date < "2001-09-01")]
    assert bool(doubts_about(table_of(prices, features=["ret_1"]), has_price_filter=False)) == is_warned_of


@pytest.mark.parametrize(("number_format", "text"), [(".4f", "0.0000"), ("+.4f", "+0.0000"), (".1%", "0.0%")])
def test_the_page_never_shows_minus_zero(number_format, text):
    assert Column("heading", number_format).text(-1e-7) == text
