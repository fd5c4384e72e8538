"""A torch that lacks one of the private names gets a public path, with the same results."""

import time
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import stocklstm
from stocklstm.common import torch_internals
from stocklstm.model import optimizer
from stocklstm.model.kernel import threads
from stocklstm.model.kernel.choice import choose_kernel


class Without:
    """A module as our code sees it after a name has gone. torch itself keeps the name, as it would under another."""

    def __init__(self, module, path, replacement=None):
        self._module = module
        self._name, _, self._rest = path.partition(".")
        self._replacement = replacement

    def __getattr__(self, name):
        if name != self._name:
            return getattr(self._module, name)
        if self._rest:
            return Without(getattr(self._module, name), self._rest, self._replacement)
        if self._replacement:
            return self._replacement
        raise AttributeError(name)


@pytest.fixture
def remove(monkeypatch):
    return lambda path, instead=None: monkeypatch.setattr(torch_internals, "torch", Without(torch, path, instead))


def state_after_three_steps():
    weight = torch.arange(3.0).requires_grad_()
    adamw = optimizer.AdamW([weight], learning_rate=0.1, weight_decay=0.1)
    for _ in range(3):
        weight.grad = weight.detach().cos()
        adamw.step()
    return weight, adamw.state[weight]


@pytest.mark.parametrize(
    ("name", "instead"),
    [("_fused_adamw_", None), ("_foreach_add_", None), ("_foreach_sub_", None), ("_fused_adamw_", lambda other: None)],
)
def test_the_optimizer_takes_torchs_own_step_and_says_so_once(remove, capsys, name, instead):
    expected = state_after_three_steps()
    optimizer._warn_of_usual_step.cache_clear()
    remove(name, instead)
    torch.testing.assert_close(state_after_three_steps(), expected, rtol=0, atol=0)
    assert capsys.readouterr().err.count("lacks a kernel") == 1


def test_the_lstm_runs_in_torchs_kernel_if_a_transform_could_be_missed(remove):
    remove("_C._are_functorch_transforms_active")
    kernel = choose_kernel("fused", nn.LSTM(2, 2), "cpu", torch.float32, 64)
    assert not torch_internals.is_inside_torch_func()
    assert kernel.name == "torch"
    assert "does not tell" in kernel.reason


def test_the_lstm_runs_in_torchs_kernel_if_a_hook_could_be_missed():
    lstm = nn.LSTM(2, 2)
    del lstm._backward_hooks
    assert "does not tell" in choose_kernel("fused", lstm, "cpu", torch.float32, 64).reason


def test_the_kernel_takes_threads_of_its_own(remove, monkeypatch):
    remove("_C.__file__")
    monkeypatch.setattr(threads, "_openmp", threads._openmp.__wrapped__)
    done = []
    threads.in_parallel(lambda part, thread: done.append(part), 3, 2)
    assert threads._openmp() is None
    assert sorted(done) == [0, 1, 2]


def test_a_gpu_is_not_held(remove):
    remove("cuda._sleep")
    assert torch_internals.spin_gpu(1000) is None


@pytest.mark.parametrize("name", ["dataloader._BaseDataLoaderIter", "_utils.fetch"])
def test_watch_still_times_the_input_and_draws_no_random_number(remove, monkeypatch, name):
    remove(f"utils.data.{name}")
    random_state = torch.get_rng_state()
    assert torch_internals.loader_parts().fetchers == ()
    assert torch.equal(torch.get_rng_state(), random_state)

    loaded = []
    real_clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: real_clock() + 100 * len(loaded))

    def load_in_100_seconds(samples):
        loaded.append(samples)
        return torch.ones(1, 1)

    net = nn.Linear(1, 1)
    sgd = torch.optim.SGD(net.parameters(), 0.01)
    with stocklstm.watch() as timer:
        for x in DataLoader(range(10), collate_fn=load_in_100_seconds):
            net(x).sum().backward()
            sgd.step()

    summary = timer.summary()
    assert (summary["steps"], summary["verdict"]["bound_by"]) == (10, "input")


def test_an_older_torch_tells_the_processors_instructions_in_its_own_way(remove):
    remove("cpu", instead=SimpleNamespace(_is_avx512_supported=lambda: True, _is_amx_tile_supported=lambda: False))
    assert torch_internals.cpu_capabilities() == {"avx512_f": True, "avx512_bf16": False, "amx_bf16": False}
