"""Studies from their first command to their results: from Python, and with the papers' configs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved, words
from report_helpers import SMALL, evaluation_json

import stocklstm


@pytest.mark.draws
def test_a_walk_forward_by_days_predicts_and_reports_from_its_folder(command):
    prices = price_frame(periods=150)
    days = prices.date.dt.strftime("%F").tolist()
    options = {"train_days": 80, "val_days": 20, "test_days": 40, "window": "rolling", "top": 3}
    study = stocklstm.walk_forward(None, SMALL | options | {"data.path": prices, "data.target": "rank"})
    dates = study.tables["folds"][["train_start", "val_start", "test_start", "test_end"]]
    assert dates.map(days.index).to_numpy().tolist() == [[0, 60, 80, 119], [40, 100, 120, 149]]

    new_day = prices[prices.date == days[149]].assign(date=pd.Timestamp("2001-07-30"))
    later = stocklstm.predict(study, pd.concat([prices, new_day]))
    assert f"{later.date.min():%F}" == days[80]
    assert f"{later.date.max():%F}" == "2001-07-30"
    both = study.predictions.merge(later, on=["id", "date"])
    assert len(both) == len(study.predictions)
    np.testing.assert_allclose(both.score_x, both.score_y, atol=1e-6)

    again = stocklstm.report(study, start=days[120], importance=True, output="later")
    assert again.method["top"] == 3
    assert again.method["first_date"] == days[120]
    assert Path("later/report.html").exists()

    output = command("walk-forward", *words(SMALL), f"--data.path={saved(prices)}", "--train_days=500", status=2)
    assert "no room" in output


def test_a_sweep_from_python():
    found = stocklstm.sweep(None, SMALL | {"data.path": price_frame(), "search": {"model.network": ["gru", "linear"]}})
    trials = found.tables["trials"]
    assert found.best == {"model.network": trials["model.network"][trials.val_loss.argmin()]}
    assert "gru" in found._repr_html_()


def test_the_papers_configs_run_on_synthetic_exports(command):
    command("sample", "daily.csv", "--layout=ciz", "--stocks=36", "--days=850", "--members=members.csv")
    command("sample", "monthly.csv", "--layout=monthly", "--stocks=30", "--days=1200")
    quick = ["--trainer.max_steps=2", "--trainer.accelerator=cpu"]
    command("walk-forward", "--config=fischer_krauss", "--data.path=daily.csv", "--data.universe=members.csv", *quick)
    command("walk-forward", "--config=gu_kelly_xiu", "--data.path=monthly.csv", *quick)
    daily, monthly = (evaluation_json(path.parent) for path in sorted(Path("runs").glob("*/evaluation.json")))

    assert daily["method"]["top"] == 10
    assert daily["method"]["costs_bps"] == [0, 5]
    assert daily["data"]["features"] == ["ret_1"]
    forecasters = [row["forecaster"] for row in monthly["forecasts"]]
    assert forecasters == ["MLP", "zero forecast", "ridge regression", "boosted trees", "historical mean"]
    assert monthly["method"]["period"] == "month"
    assert "value" in monthly["groups"][9]
