"""Workers that are not forked are sampled too, and their start is not blamed on the dataset."""

from pathlib import Path

import pytest
from watch_helpers import summary_of

from stocklstm.watching import try_changes as trials

SCRIPT = Path(__file__).parent / "scripts/spawns.py"


def test_a_slow_line_in_the_worker_is_named(command):
    summary, text = summary_of(command, "--steps=12", SCRIPT, 100)
    assert summary["verdict"]["bound_by"] == "input"
    assert "the slow line" in summary["hot_lines"][0]["code"]
    assert "The projection leaves out" in text
    assert not any("optimizer.step" in line["code"] and line["share"] > 0.1 for line in summary["hot_lines"])
    assert "workers to start" not in summary["verdict"]["advice"]


def test_a_workers_start_goes_to_the_line_that_waits_and_the_worker_ends_cleanly(command):
    summary, _ = summary_of(command, SCRIPT, 0)
    assert summary["steps"] == 10
    assert "the waiting line" in summary["hot_lines"][0]["code"]
    assert "workers to start" in summary["verdict"]["advice"]


@pytest.mark.parametrize(("trained", "is_timed"), [(80, False), (81, True)])
def test_persistent_workers_are_not_called_a_tie_before_a_second_epoch(trained, is_timed):
    change = {"persistent_workers": True}
    record = {"timing": {"steps": trained}, "settings": change, "epoch": {"trained_batches": trained, "batches": 80}}
    assert (trials._failure(0, record, change, "") is None) == is_timed
