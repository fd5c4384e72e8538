"""The causes that `watch` names for slow passes."""

import time
from pathlib import Path

import torch
from fake_clock import pause
from torch import nn
from watch_helpers import Plain, watched

from stocklstm.timing import resources
from stocklstm.timing.verdict import verdict


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.05)
        return gradient


class Planted(nn.Module):
    def forward(self, x):
        return SlowBackward.apply(x)


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(2, 4)

    def forward(self, x):
        state = None
        for day in x:
            state = self.cell(day, state)
        return state[0]


def test_the_backward_pass_is_charged_to_the_module_that_causes_it():
    summary = watched(nn.Sequential(nn.Linear(1, 1), Planted(), nn.Linear(1, 1)), [torch.ones(2, 1)] * 4)
    costliest = summary["modules"][0]
    assert (costliest["name"], costliest["class"]) == ("1", "Planted")
    assert costliest["backward"] > 0.5
    assert "1 (Planted)" in summary["verdict"]["evidence"]


def test_float64_a_loop_over_cells_and_a_plain_lstm_are_each_named():
    def advice(net, x):
        net.register_forward_hook(pause(0.1))
        return watched(net, [x] * 4)["verdict"]["advice"]

    looped = advice(Cells().double(), torch.ones(60, 3, 2).double())
    assert "float64" in looped
    assert "calls cell (LSTMCell) 60 times" in looped
    assert "stocklstm fit" not in looped
    plain = advice(Plain(batch_first=True), torch.ones(60, 3, 2))
    assert "stocklstm fit" in plain
    assert "float64" not in plain


def test_the_cpu_share_is_the_time_run_out_of_the_time_ready(monkeypatch):
    monkeypatch.setattr(resources, "_THREADS", Path("task"))
    for thread in ("1", "2"):
        Path("task", thread).mkdir(parents=True)
        Path("task", thread, "schedstat").write_text("500 900 1\n")
    share = resources.CpuShare()
    assert share.so_far() is None
    Path("task/1/schedstat").write_text("530 950 2\n")
    Path("task/2/schedstat").write_text("513 907 2\n")
    assert share.so_far() == 0.43

    timing = watched(nn.Linear(1, 1), [torch.ones(2, 1)] * 3)
    timing["wall_seconds"]["train"] = 5
    assert "machine is busy: this process got 43%" in verdict(timing | {"cpu_share": 0.43})["advice"]
    assert "busy:" not in verdict(timing | {"cpu_share": 0.95})["advice"]
