"""What `stocklstm.watch` patches, and that it takes every patch off again."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import stocklstm
from stocklstm.watching.inside import sampler

HAS_ALARM = hasattr(signal, "SIGALRM")


def train_five_steps(device="cpu"):
    net = torch.nn.Linear(1, 1, device=device)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(5):
        net(torch.ones(2, 1).to(device)).sum().backward()
        optimizer.step()


def patchable_state():
    owners = (torch, torch.Tensor, torch.nn.Module, torch.autograd, torch.utils.data.DataLoader, signal)
    optimizers = sys.modules["torch.optim.optimizer"]
    return {
        "attributes": [dict(vars(owner)) for owner in owners],
        "alarm": signal.getsignal(signal.SIGALRM) if HAS_ALARM else None,
        "optimizer hooks": len(optimizers._global_optimizer_pre_hooks) + len(optimizers._global_optimizer_post_hooks),
        "switch interval": sys.getswitchinterval(),
    }


def test_the_block_leaves_no_hook_and_gives_way_to_an_alarm():
    torch.optim.SGD([torch.zeros(1)], 0.1)  # its first use imports much, which adds attributes to torch
    before = patchable_state()
    alarms = []
    with stocklstm.watch() as timer:
        train_five_steps()
        assert timer.summary()["steps"] == 5
        assert patchable_state() != before
        if HAS_ALARM:
            signal.signal(signal.SIGALRM, lambda *_: alarms.append(1))
        for _ in range(3):
            time.sleep(0.1)
        if HAS_ALARM:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
    assert patchable_state() == before
    assert not alarms
    hottest = timer.summary()["hot_lines"][0]
    assert (hottest["file"], hottest["phase"]) == (__file__, "teardown")  # the sleep was still sampled


@pytest.mark.skipif(not hasattr(signal, "getitimer"), reason="reads the timer")
def test_a_long_run_sheds_its_costly_hooks_and_loses_nothing(monkeypatch):
    item = torch.Tensor.item
    tolist = torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", tolist)  # so that the script's patch below is undone
    monkeypatch.setattr(sampler, "_SAMPLES_PER_INTERVAL", 1)
    net = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)

    def scripts_own_patch(tensor):
        return tolist(tensor)

    def sampling_interval():
        return signal.getitimer(signal.ITIMER_REAL)[1]

    with stocklstm.watch() as timer:
        torch.Tensor.tolist = scripts_own_patch
        for _ in range(300):
            loss = net(torch.ones(2, 1)).sum()
            loss.backward()
            loss.item()
            optimizer.step()
        assert torch.Tensor.item is item
        assert torch.Tensor.tolist is scripts_own_patch
        while sampling_interval() < 0.09 and timer.summary()["wall_seconds"]["total"] < 10:
            time.sleep(0.05)
        assert sampling_interval() > 0.09

    summary = timer.summary()
    assert (summary["steps"], summary["samples"]) == (300, 600)
    assert "calls .item() on each step" in summary["notes"][0]
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_the_thread_that_trains_is_timed_and_no_other_beside_it():
    with stocklstm.watch() as timer, ThreadPoolExecutor() as pool:
        pool.submit(train_five_steps).result()
    assert timer.summary()["steps"] == 5

    with stocklstm.watch() as timer, ThreadPoolExecutor() as pool:
        train_five_steps()
        pool.submit(train_five_steps).result()
    assert timer.summary()["steps"] == 5


def test_a_line_of_plain_python_is_sampled(clock):
    """Only the sampler's own timer can see it, since it never sleeps. Each sample reads the clock."""
    with stocklstm.watch() as timer:
        train_five_steps()
        for _ in range(5):
            awaited = clock.readings + 2
            while clock.readings < awaited:
                clock.slept += 0.001
    assert "clock." in timer.summary()["hot_lines"][0]["code"]


def test_a_copy_to_a_device_is_a_transfer():
    with stocklstm.watch() as timer:
        train_five_steps("meta")
    assert timer.summary()["step_share"]["transfer"] > 0
    assert timer.summary()["device"] == "meta"
