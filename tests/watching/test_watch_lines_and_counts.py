"""`watch` blames the right line, and counts the samples right."""

import multiprocessing
import sys
import time
from pathlib import Path

import pytest
import torch
from fake_clock import hidden
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torch.utils.data._utils.collate import default_collate_fn_map
from watch_helpers import Plain, summary_of, watched

import stocklstm
import stocklstm.cli

FORKS = pytest.mark.skipif(multiprocessing.get_start_method() != "fork", reason="the start would outweigh the work")


class Row:
    pass


class Rows(Dataset):
    def __len__(self):
        return 160

    def __getitem__(self, index):
        return Row()


@hidden
def collate_slowly(rows, collate_fn_map):
    time.sleep(0.1)
    return torch.ones(len(rows), 1)


@FORKS
def test_collating_in_a_worker_is_not_blamed_on_the_return_before_it(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, Row, collate_slowly)
    summary = watched(nn.Linear(1, 1), DataLoader(Rows(), 16, num_workers=1))
    assert "torch's collate.py" in summary["verdict"]["evidence"]
    assert "collating" in summary["verdict"]["advice"]


def test_under_a_framework_the_part_inside_is_named(monkeypatch):
    Path("site-packages/trainer").mkdir(parents=True)
    Path("site-packages/trainer/__init__.py").write_text(
        "import time, torch\n"
        "def score_callback():\n"
        "    time.sleep(0.02)\n"
        "def fit(net):\n"
        "    optimizer = torch.optim.SGD(net.parameters(), 0.1)\n"
        "    for x in torch.utils.data.DataLoader(torch.ones(15, 1)):\n"
        "        net(x).sum().backward()\n"
        "        score_callback()\n"
        "        optimizer.step()\n"
    )
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    import trainer

    with stocklstm.watch() as timer:
        trainer.fit(nn.Linear(1, 1))
    del sys.modules["trainer"]
    assert "trainer's __init__.py:2 in score_callback" in timer.summary()["verdict"]["evidence"]


@pytest.mark.parametrize("in_step", [1, 2, 4])
def test_batches_that_are_all_fetched_before_the_first_is_used_count(in_step):
    net = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    with stocklstm.watch() as timer:
        batches = iter(DataLoader(torch.ones(60, 1), 5))
        for _ in range(12 // in_step):
            for x in [next(batches) for _ in range(in_step)]:
                net(x).sum().backward()
            optimizer.step()
    assert (timer.summary()["steps"], timer.summary()["samples"]) == (12 // in_step, 60)


@pytest.mark.parametrize("has_loader", [False, True])
def test_a_model_that_takes_the_days_first_counts_its_sequences(has_loader):
    windows = torch.ones(10, 14, 2)
    batches = [part.transpose(0, 1) for part in windows.split(4)]
    loader = DataLoader(windows, 4, collate_fn=lambda items: torch.stack(items, dim=1))
    summary = watched(Plain(batch_first=False), loader if has_loader else batches)
    assert summary["samples"] == 10
    assert "guess" not in str(summary["notes"])


def test_a_count_that_nothing_confirms_is_called_a_guess():
    assert "guess" in str(watched(nn.Linear(2, 1), [torch.ones(14, 4, 2)] * 3)["notes"])


def test_a_direct_call_of_forward_is_the_forward_pass():
    class Raw(nn.Linear):
        def forward(self, x):
            time.sleep(0.03)
            return super().forward(x)

    net = Raw(1, 1)
    summary = watched(net, DataLoader(torch.ones(20, 1), 2), net.forward)
    assert summary["step_share"]["forward"] > 0.5
    assert summary["samples"] == 20


def test_accumulated_batches_count_when_forward_is_called_directly():
    net = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    with stocklstm.watch() as timer:
        for number, x in enumerate(DataLoader(torch.ones(40, 1), 5), 1):
            net.forward(x).sum().backward()
            if number % 4 == 0:
                optimizer.step()
    assert timer.summary()["samples"] == 40


def test_a_step_on_one_line_is_no_framework(command):
    Path("a.py").write_text(
        "import fake_clock, torch\n"
        "net = torch.nn.Linear(1, 1); net.register_forward_hook(fake_clock.pause(0.02))\n"
        "optimizer = torch.optim.SGD(net.parameters(), 0.1)\n"
        "for _ in range(20): net(torch.ones(2, 1)).sum().backward(); optimizer.step()\n"
    )
    hottest = summary_of(command, "a.py")[0]["hot_lines"][0]
    assert (Path(hottest["file"]).name, hottest["line"]) == ("a.py", 4)
