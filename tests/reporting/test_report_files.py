"""A section's outputs, and what a second report does to the files of the first."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved
from report_helpers import evaluation_json, french_file, page_in, random_scores

import stocklstm
from stocklstm.evaluation.figures import all_figures
from stocklstm.reporting import command
from stocklstm.reporting.latex import latex_table
from stocklstm.reporting.section import Cells, Chapter, Column, ReportTable, View
from stocklstm.reporting.sections import SECTIONS

FOLDER = Path("out")
PRICES = price_frame(stocks=6, periods=40)


def report_into_folder(target="classes", label_lag=1, **options):
    overrides = {"data.horizon": 1, "data.features": ["ret_1"], "data.target": target, "data.label_lag": label_lag}
    scores = saved(random_scores(PRICES), "scores.csv")
    return stocklstm.report(scores, saved(PRICES), overrides=overrides, output=FOLDER, **options)


def files_in_folder():
    return {path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*") if path.is_file()}


def files_of(report):
    tables = {f"tables/{key}.{suffix}" for key in report.tables for suffix in ("csv", "tex")}
    holdings = ["holdings.parquet"] if "portfolios" in report.tables else []
    return {"report.html", "evaluation.json", *holdings, *tables}


def with_breadth(evaluation, *others):
    """Return the usual figures, and a toy table."""
    stocks = evaluation.frame.groupby("date").size()
    frame = pd.DataFrame({"what": ["stocks"], "mean_share": [stocks.mean() / 9], "dates": [len(stocks)]})
    return all_figures(evaluation, *others) | {"breadth": frame}


def breadth(frame, findings):
    columns = {"mean_share": Column("share of nine", ".1%")}
    view = View(chapter=Chapter(15, "Toys"), title="Breadth", explanation="Stocks on a date.", rows=frame)
    return ReportTable(
        frame,
        columns,
        [view],
        notes=["The market is narrow."],
        method={"nine": 9},
        in_paper=frame[["what", "mean_share"]],
    )


def test_one_declaration_puts_a_table_in_every_output(monkeypatch, capsys):
    monkeypatch.setattr(command, "all_figures", with_breadth)
    monkeypatch.setitem(SECTIONS, "breadth", breadth)
    found = report_into_folder()
    expected = [{"what": "stocks", "mean_share": pytest.approx(2 / 3), "dates": 38}]
    assert found.tables["breadth"].to_dict("records") == expected
    assert pd.read_csv(FOLDER / "tables/breadth.csv").to_dict("records") == expected
    result = evaluation_json(FOLDER)
    assert result["breadth"] == expected
    assert result["method"]["nine"] == 9
    assert result["notes"][-1] == "The market is narrow."
    assert "The market is narrow." in capsys.readouterr().out

    latex = (FOLDER / "tables/breadth.tex").read_text().splitlines()
    assert latex[4:6] == [r"\midrule", r"stocks & 66.7\% \\"]

    page = page_in(FOLDER)
    in_order = [">Forecasts<", ">Toys<", ">Breadth<", "Stocks on a date.", ">share of nine<", ">Portfolios<"]
    assert sorted(in_order, key=page.index) == in_order
    assert ">66.7%<" in page[page.index(">Toys<") : page.index(">Portfolios<")]

    monkeypatch.setattr(command, "all_figures", all_figures)
    report_into_folder()
    assert list(FOLDER.rglob("breadth.*")) == []


def test_a_second_report_removes_the_firsts_tables_and_nothing_else():
    market = pd.DataFrame({"Mkt-RF": np.random.default_rng(0).normal(0, 0.01, 40)}, PRICES.date.unique())
    first = report_into_folder(target="return", label_lag=0, factors=french_file("market", market))
    assert files_in_folder() == files_of(first)
    # The last two have the names of tables, but not of any that the first report wrote.
    others = {"metrics.csv", "trials.csv", "tables/notes.csv", "tables/importance.csv", "tables/folds.tex"}
    for name in others:
        (FOLDER / name).write_text("the user's")

    second = report_into_folder()
    assert first.tables.keys() - second.tables.keys() == {"diebold_mariano", "alphas", "portfolios_delayed"}
    assert files_in_folder() == files_of(second) | others
    assert {(FOLDER / name).read_text() for name in others} == {"the user's"}


def test_the_tables_of_a_released_report_go_too():
    """The folder is laid out as b87ff71 left it. Its evaluation.json names every table but the three series."""
    named = ["confusion", "forecasts", "ic", "against_baselines", "portfolios", "legs", "groups", "years", "alphas"]
    named += ["portfolios_delayed", "folds", "seeds", "importance"]
    (FOLDER / "tables").mkdir(parents=True)
    for key in [*named, "daily_ic", "long_short", "strategy"]:
        (FOLDER / f"tables/{key}.csv").touch()
        (FOLDER / f"tables/{key}.tex").touch()
    (FOLDER / "tables/alphas.new.csv").touch()  # written while a spreadsheet had alphas.csv open
    content = {"format": "stocklstm.evaluation", "format_version": 1} | {key: [{}] for key in named}
    (FOLDER / "evaluation.json").write_text(json.dumps(content))

    without_returns = PRICES[["id", "date"]].assign(x=PRICES.ret, cumret_1d_y=PRICES.id % 2)
    found = stocklstm.report(random_scores(PRICES), without_returns, output=FOLDER)
    assert list(found.tables) == ["overview", "forecasts", "daily_ic", "ic", "against_baselines", "robustness"]
    assert files_in_folder() == files_of(found)


def test_a_first_report_deletes_nothing():
    (FOLDER / "tables").mkdir(parents=True)
    (FOLDER / "tables/alphas.tex").write_text("the user's")
    report_into_folder()
    assert (FOLDER / "tables/alphas.tex").read_text() == "the user's"


def test_latex_has_t_in_parentheses_and_cuts_a_wide_table_into_panels():
    found = report_into_folder(costs=[1, 2, 3, 4, 5, 6])
    latex = (FOLDER / "tables/portfolios.tex").read_text()
    ours = found.tables["portfolios"].iloc[0]
    assert f"{abs(ours.annual_return):.1%} ({ours.t:.2f})".replace("%", r"\%").replace("-", "$-$") in latex
    rows = [line for line in latex.splitlines() if line.startswith("scores & equal")]
    assert len(rows) >= 3
    assert (
        sum(row.count("&") - 1 for row in rows) == 6 + 6 + 1
    )  # each figure once: the main ones, the net returns, and a net Sharpe ratio


def test_latex_keeps_text_as_text():
    found = latex_table(Cells(headings=["a%", "t"], is_numeric=[False, True], rows=[[r"[\input{x}~", "-1.5"]]))
    assert r"a\% & t \\" in found
    assert r"{[}\textbackslash{}input\{x\}\textasciitilde{} & $-$1.5 \\" in found
