"""A second report judges the predictions of the first, whatever its filters and dates, and obeys every option."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import price_frame, saved
from report_helpers import SMALL, evaluation_json, french_file, shared_folder

import stocklstm
from stocklstm import Run, UserError, cli
from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import OPTIONS
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample
from stocklstm.reporting import predictions

PRICES = price_frame(periods=150)
WITHOUT_TORCH = """
import sys
from stocklstm import cli
for folder in sys.argv[1:]:
    assert cli.run(["report", folder, "--data.min_price=15", "--hold=3", "--buffer=0.1", "--against", sys.argv[1]]) == 0
assert not {"torch", "lightning", "sklearn"} & set(sys.modules)
"""


pytestmark = pytest.mark.usefixtures("figures_only")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The data, a run and a walk-forward's report. Tests get copies of their folders, and share their cache."""
    market = pd.DataFrame({"Mkt-RF": PRICES.ret[:150].to_numpy()}, PRICES.date[:150])
    with shared_folder(tmp_path_factory):
        options = SMALL | {"data.path": saved(PRICES), "data.scoring": "shared"}
        of_study = {"folds": 2, "data.horizon": 2, "hold": 4, "factors": [french_file("market", market)]}
        return Path.cwd(), stocklstm.fit(None, options), stocklstm.walk_forward(None, options | of_study)


@pytest.fixture
def run(trained, monkeypatch):
    home, original, _ = trained
    monkeypatch.setenv("STOCKLSTM_CACHE", str(home / "stocklstm_cache"))
    return Run(shutil.copytree(home / original.folder, original.folder))


@pytest.fixture
def study(trained, monkeypatch):
    home, _, report = trained
    monkeypatch.setenv("STOCKLSTM_CACHE", str(home / "stocklstm_cache"))
    shutil.copytree(home / report.folder, report.folder)
    return report


@pytest.fixture
def scorings(monkeypatch):
    calls = []
    score = predictions.scored
    monkeypatch.setattr(predictions, "scored", lambda *arguments: calls.append(1) or score(*arguments))
    return calls


def test_a_second_report_imports_no_torch(run, study):
    stocklstm.report(run)
    process = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, run, study], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_they_are_made_anew_only_if_they_are_damaged_or_out_of_date(run, scorings):
    first = stocklstm.report(run)
    pd.testing.assert_frame_equal(stocklstm.report(run).predictions, first.predictions)
    assert len(scorings) == 1

    for _ in range(2):
        exact = stocklstm.report(run, overrides={"data.scoring": "exact"})
    assert not exact.predictions.score.equals(first.predictions.score)
    kept = run.folder / "test_predictions.parquet"
    kept.write_bytes(kept.read_bytes()[:-9])
    assert stocklstm.report(run).predictions.score.equals(first.predictions.score)
    assert len(scorings) == 3

    run.best_checkpoint.write_bytes(
        stocklstm.fit(run.folder / "config.yaml", {"seed_everything": 1}).best_checkpoint.read_bytes()
    )
    assert not stocklstm.report(run).predictions.score.equals(first.predictions.score)


@pytest.mark.parametrize("subject", ["run", "study"])
def test_a_filter_selects_from_the_same_predictions_and_leaves_the_main_report(request, subject):
    folder = request.getfixturevalue(subject).folder
    whole = stocklstm.report(folder)
    main = (folder / "evaluation.json").read_bytes()
    frame = whole.predictions.merge(PRICES[["id", "date", "close"]])
    members = saved(pd.DataFrame({"id": range(6), "start": "2000-01-01", "end": None}), "members.csv")
    cases = {
        "min_price": (20, frame.close >= 20),
        "min_market_cap": (100, frame.market_cap >= 100),
        "universe": (str(members), frame.id < 6),
    }
    for name, (value, passes) in cases.items():
        found = stocklstm.report(folder, overrides={f"data.{name}": value})
        assert found.predictions.score.tolist() == frame.score[passes].tolist()
        assert found.method["filters"] == {name: value}
        assert f"data.{name}" in " ".join(found.notes)
        assert "changed" not in " ".join(found.notes)
    part = stocklstm.report(folder, start="2001-07-09")
    assert part.folder.parent == folder / "reports"
    stocklstm.report(folder, against=whole.predictions.query("id < 5")[["id", "date", "score"]])
    if subject == "run":
        stocklstm.report(folder, PRICES[PRICES.date > "2001-06-01"], start="2001-07-09")
    assert (folder / "evaluation.json").read_bytes() == main


def test_common_stocks_select_too_and_a_filter_cannot_be_widened():
    write_sample(Path("crsp.csv"), Market(stocks=40, days=120), "legacy")
    run = stocklstm.fit(None, SMALL | {"data.path": "crsp.csv", "data.min_price": 2})
    whole = stocklstm.report(run)
    assert whole.method["filters"] == {"min_price": 2}
    common = stocklstm.report(run, overrides={"data.common_stocks": True}).predictions
    is_common = pd.read_csv("crsp.csv").groupby("PERMNO").SHRCD.first().isin([10, 11])
    assert not is_common.all()
    assert common.score.tolist() == whole.predictions.score[is_common[whole.predictions.id].to_numpy()].tolist()
    with pytest.raises(UserError, match="can only narrow"):
        stocklstm.report(run, overrides={"data.min_price": 1})


def test_a_walk_forward_keeps_its_options_and_obeys_new_ones(study, monkeypatch):
    Path("elsewhere").mkdir()
    folder = study.folder.absolute()
    monkeypatch.chdir("elsewhere")
    part = stocklstm.report(folder, start="2001-05-01")
    assert "alphas" in part.tables
    assert part.method["holding_periods"] == 4

    exact = stocklstm.report(folder, overrides={"data.scoring": "exact"})
    assert exact.method["scoring"] == "exact"
    assert not exact.predictions.score.equals(study.predictions.score)

    own = stocklstm.report(folder / "predictions.parquet", PRICES)
    assert own.method["label_span"] == 2
    assert own.tables["ic"].rank_ic[0] == pytest.approx(study.tables["ic"].rank_ic[0])


# For each option, a value that is not the run's. Those that are left out get one from their type.
OTHER_VALUES = {
    "data.columns": "{close: shares}",
    "data.date_format": "%d/%m/%Y",
    "data.decimal": ",",
    "data.encoding": "utf-16",
    "data.separator": ";",
    "data.max_gap": 0,
    "data.min_price": 20,
    "data.min_market_cap": 100,
    "data.scoring": "exact",
    "data.split": "none",
    "data.target": "rank",
    "data.timezone": "Mars/Olympus",
    "data.wide": "closes",
    "data.scaling": "none",
    "model.network": "gru",
    "trainer.precision": "64-true",
    "costs": 7,
    "buffer": 0.2,
    "weighting": "value",
    "start": "2001-07-09",
    "end": "2001-07-16",
    **dict.fromkeys(["data.train_start", "data.val_start", "data.test_start", "data.test_end"], "2001-04-02"),
}
# These say where and how fast the work is done, and are meant to change no figure.
ON_THE_MACHINE = {"threads", "output", "data.cache_dir", "data.micro_batch_size", "model.kernel", "model.layout"}
ON_THE_MACHINE |= {"trainer.accelerator"}


@pytest.mark.parametrize("subject", ["run", "study", "file"])
def test_no_option_is_accepted_and_ignored(request, capsys, subject):
    """Each is refused, or changes the report."""
    if subject == "file":
        saved(PRICES)
        stocklstm.predict(request.getfixturevalue("run")).to_parquet("scores.parquet")
        words = ["report", "scores.parquet", "--data.path=data.csv", "--data.features=[ret_1]", "--output=out"]
    else:
        words = ["report", str(request.getfixturevalue(subject).folder), "--output=out"]
    assert cli.run(words) == 0
    plain = evaluation_json(Path("out"))

    other_values = OTHER_VALUES | ({"data.scoring": "shared"} if subject == "file" else {})
    ignored = []
    # A study of runs takes the report's own options the same way as one run, and more.
    for key, option in (OPTIONS | ({} if subject == "run" else ReportOptions.declared())).items():
        if key in ON_THE_MACHINE:
            continue
        value = other_values.get(key, not option.default if isinstance(option.default, bool) else 5)
        if cli.run([*words, f"--{key}={value}"]) == 0 and evaluation_json(Path("out")) == plain:
            ignored.append(key)
    capsys.readouterr()
    assert ignored == []


def test_a_config_or_a_call_gets_a_warning_for_what_is_not_used(run, command, capsys):
    assert "does not use" not in command("report", run.folder, "--config", run.folder / "config.yaml")
    stocklstm.report(run, overrides={"data.batch_size": 5, "trainer.max_epochs": 1})
    assert "does not use data.batch_size." in capsys.readouterr().err
    assert "does not follow data.batch_size" in " ".join(evaluation_json(run.folder)["method"]["doubts"])
