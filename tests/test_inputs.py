"""No command writes over what it reads."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import price_frame, saved, words
from report_helpers import SMALL, figures_only, random_scores, shared_folder  # noqa: F401

import stocklstm
from stocklstm import UserError
from stocklstm.common import inputs, storage
from stocklstm.ingest.read.sources import find_sources
from stocklstm.training.predictor import Predictor

PRICES = price_frame(stocks=6, periods=60)
needs_links = pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")


def files_under(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with shared_folder(tmp_path_factory):
        members = saved(pd.DataFrame({"id": range(6), "start": "2000-01-01", "end": "2002-01-01"}), "members.csv")
        trained = stocklstm.fit(None, SMALL | {"data.path": saved(PRICES), "data.universe": members})
        return trained.folder.absolute()


@needs_links
@pytest.mark.parametrize("name", ["in/a.csv", "soft.csv", "hard.csv", "door/a.csv", "new/../in/a.csv"])
def test_what_was_read_is_refused_under_any_name_until_the_command_ends(name):
    storage.write_text(Path("in/a.csv"), "mine")
    Path("soft.csv").symlink_to("in/a.csv")
    Path("hard.csv").hardlink_to("in/a.csv")
    Path("door").symlink_to("in")
    for read, written in [(name, "in/a.csv"), ("in/a.csv", name)]:
        with inputs.of_one_command():
            storage.read_bytes(Path(os.path.normpath(read)))
            with pytest.raises(UserError, match="that is the input"):
                storage.write_text(Path(written), "lost")
    assert Path("in/a.csv").read_text() == "mine"
    storage.write_text(Path("in/a.csv"), "by a later command")


@pytest.mark.parametrize("pattern", ["d", "d/*.csv", "d/**/*.csv", "d/**", "*/a*.csv", "d/*/[ab].csv"])
def test_an_output_is_refused_if_and_only_if_it_would_be_read_as_data(pattern):
    for name in ("d/a0.csv", "d/old/a.csv"):
        storage.write_text(Path(name), "x")
    folders = ["", "d/", "d/new/", "d/year=1/", "d/.hidden/", "e/", "d/new/deep/"]
    for folder, name in itertools.product(folders, ["a.csv", "c.parquet", ".a.csv", "a.html"]):
        path = Path(folder + name)
        with inputs.of_one_command():
            find_sources(pattern)
            try:
                inputs.declare_outputs([path])
                is_refused = False
            except UserError:
                is_refused = True
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
        assert is_refused == (path in [source.path for source in find_sources(pattern).sources]), path
        path.unlink()


def test_predict_refuses_each_input_before_it_scores(command, run, monkeypatch):
    monkeypatch.delattr(Predictor, "scored")
    home = run.parents[2]
    Path("days").mkdir()
    saved(PRICES, "days/all.csv")
    saved("id,weight\n1,0.5\n", "today.csv")
    saved("top: 2\n", "config.csv")
    before = files_under(home) | files_under(".")
    for output, *more in [
        [home / "members.csv"],
        [home / "data.csv", "--data.path=days"],
        [run / "metrics.csv"],
        ["today.csv", "--current=today.csv", "--start=last"],
        ["today.csv", "--sectors={path: today.csv}", "--positions"],
        ["today.csv", "--data.join=today.csv"],
        ["config.csv", "--config=config.csv"],
    ]:
        assert "that is the input" in command("predict", "--ckpt_path", run, "--output", output, *more, status=2)
    for data in ("days", "days/*.csv"):
        output = command("predict", "--ckpt_path", run, "--data.path", data, "--output=days/p.csv", status=2)
        assert "would be read as a part of --data.path" in output
    assert files_under(home) | files_under(".") == before


@pytest.mark.parametrize("option", ["against", "sectors", "factors", "run", "data"])
def test_a_report_leaves_an_input_that_has_the_name_of_one_of_its_files(option):
    Path("out/tables").mkdir(parents=True)
    mine = saved("date,Mkt-RF\n2001-01-02,0.1\n2001-01-03,0.2\n", "out/tables/ic.csv")
    before = files_under("out")
    arguments = {"run": saved(random_scores(PRICES), "scores.csv"), "data": saved(PRICES), option: mine}
    with pytest.raises(UserError, match=r"ic.csv: that is the input.*Give another --output"):
        stocklstm.report(**arguments, output="out")
    assert files_under("out") == before


@pytest.mark.usefixtures("figures_only")
def test_a_run_rewrites_its_own_files_and_says_when_it_is_unfinished(command, run):
    own = Path(shutil.copytree(run, "runs/copy/version_0"))
    command("fit", "--config", own / "config.yaml", "--ckpt_path", own, "--trainer.max_epochs=2")
    assert "max_epochs: 2" in (own / "config.yaml").read_text()
    storage.write_json(own / "summary.json", stocklstm.Run(own).summary | {"status": "stopped"})
    for found in (stocklstm.report(own), stocklstm.report(run, against=own, output="out")):
        assert f"{own} has not finished" in " ".join(found.method["doubts"])


def test_the_other_commands_refuse_their_inputs(command, run):
    Path("mine").mkdir()
    for name in ("base.yaml", "best.yaml", "fast.yaml"):
        saved("threads: 1\n", f"mine/{name}")
    saved(PRICES, "mine/trials.csv")
    PRICES.to_parquet("mine/predictions.parquet")
    shutil.copy(run / "checkpoints/best.ckpt", "mine/model.pth")
    shutil.copy(run / "summary.json", "mine")
    before = files_under("mine")
    study = [*words(SMALL), "--trainer.default_root_dir=.", "--name=mine", f"--data.path={saved(PRICES)}"]
    sweep = ["sweep", *study, "--search.model.dropout=0,0.1"]
    for line in [
        [*sweep, "--config=mine/base.yaml"],
        [*sweep, "--config=mine/best.yaml"],
        [*sweep, "--data.path=mine/trials.csv"],
        ["walk-forward", *study, "--folds=1", "--data.path=mine/predictions.parquet"],
        ["doctor", "--config=mine/fast.yaml", "--output=mine"],
        ["export", "mine/model.pth", "--output=mine/model.pth", "--overwrite"],
        ["compare", "mine/summary.json", run, "--output=mine/summary.json"],
    ]:
        assert "that is the input" in command(*line, status=2)
    assert "Give another --members" in command("sample", "mine/a.csv", "--members=mine/../mine/A.csv", status=2)
    assert "is not from `watch`" in command("watch", "--output=mine", saved("", "train.py"), status=2)
    assert {path: path.read_bytes() for path in before} == before


def test_watch_leaves_the_summary_that_the_script_writes(command):
    script = saved("import pathlib; pathlib.Path('out/summary.json').write_text('[1]')", "train.py")
    command("watch", "--output=out", script)
    assert json.loads(Path("out/summary.json").read_text()) == [1]
    assert "hot_lines" in json.loads(Path("out/version_0/summary.json").read_text())
