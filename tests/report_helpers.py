"""What the tests of the evaluation, the report and the studies share."""

import json
import zipfile
from contextlib import chdir, contextmanager

import numpy as np
import pytest
from helpers import TINY, price_frame, saved

from stocklstm.evaluation import performance
from stocklstm.reporting import command, output_files
from stocklstm.reporting.pictures import Picture
from stocklstm.trading.cross_sections import CrossSections
from stocklstm.trading.policies import Candidates, Sort

# The cheapest run on `price_frame` that still gets a whole report.
SMALL = TINY | {"data.look_back": 3, "data.horizon": 1, "data.features": ["ret_1", "size"], "trainer.max_epochs": 1}


@pytest.fixture
def figures_only(monkeypatch):
    """Skip the page and the tables' files, which take a third of a small report's time, in tests that read neither."""
    monkeypatch.setattr(output_files, "_files_of_table", lambda *_: {})
    monkeypatch.setattr(command, "render_page", lambda *_: "")


@contextmanager
def shared_folder(tmp_path_factory):
    """Work in a new folder as a test would, for a fixture that several tests share."""
    with chdir(tmp_path_factory.mktemp("shared")), pytest.MonkeyPatch.context() as patch:
        patch.delenv("STOCKLSTM_CACHE", raising=False)
        patch.setattr(Picture, "as_base64_png", lambda picture: "")
        yield


def backtest(frame, holding, weighting="equal"):
    """Of the column `score`, in two groups."""
    sections = CrossSections(frame.date)
    candidates = Candidates.among(frame, sections, holding, Sort(2), weighting)
    return performance.backtest(candidates.schedule, candidates.policy(sections.rank(frame.score)))


def evaluation_json(folder):
    return json.loads((folder / "evaluation.json").read_text("utf-8"))


def page_in(folder):
    return (folder / "report.html").read_text("utf-8")


def random_scores(prices, seed=0):
    return prices[["id", "date"]].assign(score=np.random.default_rng(seed).normal(size=len(prices)))


def slow_regression(y, x, lags):
    """Least squares' slopes and their Newey-West t, from the textbook. `x` is [observations, regressors]."""
    inverse = np.linalg.inv(x.T @ x)
    slopes = inverse @ x.T @ y
    moments = x * (y - x @ slopes)[:, None]
    spread = sum(
        (1 - abs(i - j) / (lags + 1)) * np.outer(first, second)
        for i, first in enumerate(moments)
        for j, second in enumerate(moments)
        if abs(i - j) <= lags
    )
    return slopes, slopes / np.diag(inverse @ spread @ inverse) ** 0.5


def french_file(name, returns, date_format="%Y%m%d"):
    """A zip file of synthetic factors, laid out as Kenneth French's are."""
    header = "," + ",".join(f"{column:6}" for column in returns)
    rows = [
        f"{date:{date_format}}," + ",".join(f"{100 * value:9.5f}" for value in row) for date, row in returns.iterrows()
    ]
    lines = [
        "Synthetic factors, laid out as French's are.",
        "Missing data are -99.99 or -999.",
        "",
        header,
        *rows,
        "",
        " Annual Factors: January-December ",
        header,
        "  2001," + ",".join(["9.0"] * returns.shape[1]),
        "",
        "Copyright 2024",
    ]
    with zipfile.ZipFile(f"{name}.zip", "w") as archive:
        archive.writestr(f"{name}.CSV", "\r\n".join(lines))
    return f"{name}.zip"


def planted_features(rule, **options):
    """The data options of a synthetic feature file whose return follows `rule(x)`. Its feature `z` is noise."""
    prices = price_frame(stocks=20, periods=300)
    x, z = np.random.default_rng(2).normal(size=(2, len(prices)))
    frame = prices[["id", "date"]].assign(x=x, z=z)
    frame["cumret_1d_y"] = 0.02 * rule(frame.x) + prices.ret / 3
    return {"path": saved(frame), "target": "return", "look_back": 6, "label_lag": 0, "accept": ["future"]} | options
