"""Scripts as people run them: without an optimizer, in a thread, as a module or as a notebook."""

import json
import sys
import threading
from pathlib import Path

import pytest
import torch
from fake_clock import real_sleep
from torch import nn
from torch.utils.data import DataLoader
from watch_helpers import TRAIN, Slow, summary_of, train

import stocklstm
import stocklstm.cli
from stocklstm.watching.inside.sampler import is_users


@pytest.mark.parametrize("has_loader", [False, True])
@pytest.mark.parametrize("update", ["in place", "through data", "autograd.grad"])
def test_updates_by_hand_are_steps(update, has_loader):
    net = nn.Linear(1, 1)
    rows = torch.ones(40, 1)
    with stocklstm.watch(steps=7) as timer:
        for x in DataLoader(rows, 2) if has_loader else rows.split(2):
            loss = net(x).sum()
            if update == "autograd.grad":
                gradients = torch.autograd.grad(loss, list(net.parameters()))
            else:
                net.zero_grad()
                loss.backward()
                gradients = [weight.grad for weight in net.parameters()]
            with torch.no_grad():
                for weight, gradient in zip(net.parameters(), gradients, strict=True):
                    (weight.data if update == "through data" else weight).sub_(0.1 * gradient)
    assert (timer.summary()["steps"], timer.summary()["samples"]) == (7, 14)


def test_backward_passes_without_an_update_are_no_steps():
    net = nn.Linear(1, 1)
    with stocklstm.watch() as timer:
        for _ in range(3):
            net(torch.ones(1)).backward()
    assert timer.summary()["steps"] == 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # it ends by SystemExit
def test_a_limit_stops_training_in_a_thread_and_the_thread_that_waits_for_it():
    reached = []
    with stocklstm.watch(steps=10) as timer:
        thread = threading.Thread(target=train, args=(nn.Linear(1, 1), DataLoader(Slow(999, lambda _: 0.01))))
        thread.start()
        thread.join()
        real_sleep(60)
        reached.append("the line after it")
    summary = timer.summary()
    assert (summary["steps"], summary["verdict"]["bound_by"], reached) == (10, "input", [])
    assert summary["hot_lines"][0]["function"] == "__getitem__"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_limit_stops_quietly_when_its_ctrl_c_breaks_the_join():
    with stocklstm.watch(steps=10) as timer:
        thread = threading.Thread(target=train, args=(nn.Linear(1, 1), DataLoader(Slow(999, lambda _: 0.01))))
        try:
            thread.start()
            real_sleep(60)
        except KeyboardInterrupt as ctrl_c:
            raise RuntimeError("release unlocked lock") from ctrl_c
    thread.join()
    assert timer.summary()["steps"] == 10


def test_a_module_runs_with_its_package(command):
    Path("project").mkdir()
    Path("project/__init__.py").write_text("import torch\nloader = torch.ones(6, 1)")
    Path("project/train.py").write_text(f"import sys\nfrom . import loader, torch\nprint(sys.argv[1:]){TRAIN}")
    summary, text = summary_of(command, "-m", "project.train", "--steps", "2")
    del sys.modules["project"]
    assert summary["steps"] == 6
    assert "['--steps', '2']" in text
    assert "no such module" in command("watch", "-m", "nowhere.train", status=1)


def test_a_notebooks_lines_are_named_by_cell(command, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    sources = [
        "%matplotlib inline\nimport time, torch",
        "def batches():\n    for _ in range(8):\n        time.sleep(0.03)\n        yield torch.ones(2, 1)",
        "%%time\nloader = batches()" + TRAIN,
    ]
    cells = [{"cell_type": "markdown", "source": "# Title"}]
    cells += [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    Path("train.ipynb").write_text(json.dumps({"cells": cells}))
    summary, text = summary_of(command, "train.ipynb")
    assert "train.ipynb cell 2:3 in batches" in summary["verdict"]["evidence"]
    assert summary["hot_lines"][0]["code"] == "time.sleep(0.03)"
    assert "skipped: %matplotlib inline" in text

    Path("train.ipynb").write_text("{")
    assert "damaged, or no notebook" in command("watch", "train.ipynb", status=2)


def test_a_loader_that_is_made_from_a_batch_sampler_has_its_batch_size():
    first = DataLoader(torch.ones(40, 1), 8)
    with stocklstm.watch() as timer:
        train(nn.Linear(1, 1), DataLoader(first.dataset, batch_sampler=first.batch_sampler))  # as Accelerate does
    assert timer.summary()["settings"]["batch_size"] == 8


def test_a_package_from_pip_install_target_is_not_the_users_code():
    for package in ("library", "mine"):
        Path(package).mkdir()
        Path(package, "__init__.py").touch()
    Path("library-1.0.dist-info").mkdir()
    assert not is_users(str(Path("library/parts/a.py").absolute()))
    assert is_users(str(Path("mine/a.py").absolute()))
