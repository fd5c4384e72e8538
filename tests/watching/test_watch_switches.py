"""Debugging switches that were left on."""

import cProfile
import sys
import time
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch import nn
from watch_helpers import Slow, train, watched

import stocklstm
from stocklstm.watching.script_advice import switch_advice

pytestmark = pytest.mark.filterwarnings("ignore:Anomaly Detection", "ignore:.*Profiler clears events")


class Heavy(nn.Linear):
    def forward(self, x):
        time.sleep(0.01)
        return super().forward(x)


@contextmanager
def tracing():
    usual = sys.gettrace()
    sys.settrace(lambda *_: None)
    yield
    sys.settrace(usual)


@pytest.mark.parametrize(
    ("switch", "name", "said", "is_first"),
    [
        (lambda: torch.autograd.set_detect_anomaly(True), "detect_anomaly", "Anomaly detection", True),
        (torch.autograd.profiler.profile, "torch_profiler", "torch's profiler", True),
        (tracing, "tracer", "A tracer", True),
        (cProfile.Profile, "python_profiler", "A profiler", True),
        (lambda: mock.patch.dict("os.environ", CUDA_LAUNCH_BLOCKING="1"), "cuda_launch_blocking", "CUDA_LAUNCH", False),
        (lambda: torch.backends.cudnn.flags(enabled=False), "cudnn_off", "cuDNN", False),
        (lambda: torch.backends.cudnn.flags(enabled=True, deterministic=True), "deterministic", "Determin", False),
    ],
)
def test_a_switch_is_named(switch, name, said, is_first):
    with switch():
        summary = watched(Heavy(1, 1), torch.ones(5, 2, 1))
    assert name in summary["switches"]
    assert (said in summary["verdict"]["advice"].partition("Then watch again")[0]) == is_first
    assert any(note.startswith(said) for note in summary["notes"]) != is_first


@pytest.mark.parametrize(("steps_on", "is_named"), [(0, False), (2, False), (30, True)])
def test_a_switch_around_the_forward_pass_counts_unless_it_served_only_the_first_steps(steps_on, is_named):
    net = nn.Linear(1, 1)
    steps = iter(range(30))

    def forward(x):
        with torch.autograd.set_detect_anomaly(next(steps) < steps_on):
            return net(x)

    assert ("detect_anomaly" in watched(net, torch.ones(30, 2, 1), forward)["switches"]) == is_named


def test_a_switch_that_cannot_be_the_cause_is_only_a_note():
    with torch.autograd.detect_anomaly(), stocklstm.watch() as timer:
        train(nn.Linear(1, 1), torch.utils.data.DataLoader(Slow(6, lambda _: 0.1)))
    summary = timer.summary()
    assert summary["verdict"]["bound_by"] == "input"
    assert "Anomaly" not in summary["verdict"]["advice"]
    assert summary["notes"][0].startswith("Anomaly")


def test_a_gpus_switch_comes_first_on_a_gpu():
    first, notes = switch_advice(["cuda_launch_blocking"], "overhead", "cuda")
    assert (first.split()[0], notes) == ("CUDA_LAUNCH_BLOCKING=1", [])
