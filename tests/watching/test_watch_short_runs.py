"""A watch that is cut short: its projection, its stop and its live line."""

import _thread
import os
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from fake_clock import real_sleep
from torch import nn
from torch.utils.data import DataLoader
from watch_helpers import TRAIN, Slow, summary_of, train, watched

import stocklstm
import stocklstm.cli
from stocklstm.watching.inside import child


@pytest.mark.parametrize(("batches", "bound_by"), [(10_000, "input"), (8, "setup")])
def test_the_setup_is_judged_against_the_projected_epoch(monkeypatch, capsys, batches, bound_by):
    monkeypatch.setattr("stocklstm.watching.projection._LEAST_SETUP_SECONDS_IF_CUT_SHORT", 0.1)
    with stocklstm.watch(steps=6) as timer:
        time.sleep(0.8)
        train(nn.Linear(1, 1), DataLoader(Slow(batches, lambda _: 0.02), shuffle=True))
    summary = timer.summary()
    assert summary["verdict"]["bound_by"] == bound_by
    assert summary["projection"]["epoch_seconds"] == pytest.approx(batches * summary["step_seconds"]["mean"])
    assert f"from 6 of its {batches:,} batches" in capsys.readouterr().out


def test_a_cost_that_grows_with_the_index_is_found_without_reaching_it(command):
    Path("a.py").write_text(
        "import time, torch\n"
        "class Walk(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 100_000\n"
        "    def __getitem__(self, index):\n"
        "        time.sleep(index / 1e7)\n"
        "        return torch.ones(1)\n"
        "loader = torch.utils.data.DataLoader(Walk(), 10)\n" + TRAIN
    )
    summary, text = summary_of(command, "--steps=5", "a.py")
    assert summary["verdict"]["bound_by"] == "input"
    assert "a.py:5 in __getitem__" in summary["verdict"]["evidence"]
    assert summary["projection"]["epoch_seconds"] >= 0.9 * 100_000 * 0.005
    assert "rises with its index" in text


@pytest.mark.parametrize("rises", [False, True])
def test_a_rising_wait_is_told(rises):
    summary = watched(nn.Linear(1, 1), DataLoader(Slow(100, lambda index: 0.003 * (index if rises else 7))), steps=14)
    assert ("rises as the epoch goes on" in summary["notes"][0]) == rises
    assert "Later" in summary["notes"][0]


@pytest.mark.skipif(sys.platform == "win32", reason="there, only a step's end is a place to stop")
def test_seconds_end_a_first_batch_that_takes_minutes(clock):
    class Stuck(Slow):
        def __getitem__(self, index):
            clock.slept += 1
            real_sleep(100)

    summary = watched(nn.Linear(1, 1), DataLoader(Stuck(9, None)), seconds=0.2)
    assert (summary["steps"], summary["verdict"]["bound_by"]) == (0, "input")
    assert "in __getitem__" in summary["verdict"]["evidence"]


def test_ctrl_c_in_the_first_batch_gives_a_verdict(capsys):
    def seconds(index):
        if index == 20:
            _thread.interrupt_main()
        return 0.01

    with pytest.raises(KeyboardInterrupt):
        watched(nn.Linear(1, 1), DataLoader(Slow(1000, seconds), 1000))
    printed = capsys.readouterr().out
    assert "Bound by   input" in printed
    assert "never trained" not in printed


def test_the_live_line_goes_to_standard_error_in_whole_lines(monkeypatch, capfd):
    shown = threading.Event()
    write = child._write
    monkeypatch.setattr(child, "_LOG_SECONDS", 0.01)
    monkeypatch.setattr(child, "_write", lambda text: (write(text), shown.set()))
    monkeypatch.setitem(sys.modules, "shown", shown)
    Path("a.py").write_text("import shown\nprint('a', end='', flush=True)\nshown.clear(); shown.wait()\nprint('b')")
    assert stocklstm.cli.run(["watch", "a.py"]) == 0
    printed = capfd.readouterr()
    assert printed.out.startswith("ab\n")
    assert "watch: 0 s, setting up\n" in printed.err


@pytest.mark.parametrize("save", [lambda *args: torch.save(*args), lambda _, path: path.write_bytes(b"new")])
def test_a_limit_does_not_make_a_finally_save_over_a_good_model(capsys, save):
    best = Path("best.pt")
    best.write_text("old")
    os.utime(best, (0, 0))
    with stocklstm.watch(steps=3) as timer:
        try:
            train(nn.Linear(1, 1), DataLoader(torch.ones(99, 1)))
        finally:
            torch.save({}, "new.pt")
            save({}, best)
    assert best.read_text() == "old"
    assert "does not let it write over best.pt" in capsys.readouterr().err
    assert timer.summary()["wall_seconds"]["checkpoint"] == 0
    save({}, best)
    assert best.read_bytes() != b"old"
