import json
import shutil
from pathlib import Path

import fake_clock
import pytest
from helpers import TINY, saved

import stocklstm


@pytest.fixture(scope="module")
def run(small_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    places = {"trainer.default_root_dir": folder / "runs", "data.cache_dir": folder / "cache"}
    with fake_clock.installed():
        return stocklstm.fit(None, TINY | {"data.path": small_file} | places)


def test_compare_names_the_phase_and_the_hardware(command, run):
    shutil.copytree(run.folder, "vm")
    summary = json.loads(Path("vm/summary.json").read_text())
    # Each step takes twice as long, and all of the added time is in the phase "other".
    summary["samples_per_second"] /= 2
    summary["step_share"] = {phase: share / 2 for phase, share in summary["step_share"].items()}
    summary["step_share"]["other"] += 0.5
    summary["machine"]["cpu"] = "Slow $ Xeon"
    summary["wall_seconds"]["checkpoint"] += 500
    Path("vm/summary.json").write_text(json.dumps(summary))

    output = command("compare", "vm", run.folder)
    assert "A trains 2.0x slower, and 100% of the gap is in other. Likely cause: cpu (Slow $ Xeon against" in output
    assert "A spends 500.0 s more on checkpoint" in output
    assert Path("compare.png").stat().st_size > 5000


def test_a_files_kind_is_its_format_whatever_else_it_says(command, run):
    renamed = saved(json.dumps({"note": "stocklstm.doctor"} | run.summary), "renamed.json")
    assert "a tie" in command("compare", run.folder, run.folder / "summary.json", renamed)


def test_compare_refuses_what_is_missing_damaged_or_foreign(command, run):
    Path("empty").mkdir()
    cases = {
        "nowhere": "no such file or folder",
        "empty": "holds no summary.json",
        saved((run.folder / "summary.json").read_text()[:200], "cut.json"): "damaged",
        saved('{"accuracy": 1}', "foreign.json"): "not a stocklstm",
        saved('["step_share"]', "list.json"): "not a stocklstm",
        saved(json.dumps(run.summary | {"step_share": None}), "odd.json"): "damaged or incomplete",
        saved(json.dumps(run.summary | {"format_version": 9}), "new.json"): "Upgrade",
        run.last_checkpoint: "not JSON",
    }
    for path, message in cases.items():
        assert message in command("compare", run.folder, path, status=2)
