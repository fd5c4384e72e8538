"""Each of torch's private names against the public path. A failure here means that a newer torch has changed it."""

import copy
import ctypes
import inspect
import multiprocessing
import sys
import traceback

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from stocklstm.common import torch_internals

FORKS = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs forked workers")


class DirectAdamW(torch.optim.AdamW):
    """Makes the first step as torch does, and all others through the private kernel."""

    direct_steps = 0

    def step(self):
        if not self.state:
            super().step()
            return
        weights = self.param_groups[0]["params"]
        torch_internals.fused_adamw_step(self, weights, [weight.grad for weight in weights])
        self.direct_steps += 1


def train(layer, optimizer, batches, scaler):
    for x in batches:
        optimizer.zero_grad()
        scaler.scale(layer(x).square().sum()).backward()
        scaler.step(optimizer)
        scaler.update()


@pytest.mark.parametrize(("scaled", "maximize"), [(False, False), (False, True), (True, False)])
def test_the_fused_step_gives_adamws_bits_and_skips_an_overflow(scaled, maximize):
    torch.manual_seed(0)
    batches = torch.randn(5, 4, 3)
    if scaled:
        batches[2, 0, 0] = torch.inf
    settings = {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2, "maximize": maximize, "fused": True}
    public_layer = nn.Linear(3, 2)
    direct_layer = copy.deepcopy(public_layer)
    public = torch.optim.AdamW(public_layer.parameters(), **settings)
    direct = DirectAdamW(direct_layer.parameters(), **settings)

    train(public_layer, public, batches, torch.amp.GradScaler("cpu", enabled=scaled))
    train(direct_layer, direct, batches, torch.amp.GradScaler("cpu", enabled=scaled))

    assert direct.direct_steps == 4
    assert direct.state[direct_layer.bias]["step"] == (4 if scaled else 5)
    torch.testing.assert_close(direct_layer.state_dict(), public_layer.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(direct.state_dict()["state"], public.state_dict()["state"], rtol=0, atol=0)


def test_a_step_without_hooks_moves_the_weights_and_calls_no_hook():
    weight = torch.zeros(1, requires_grad=True)
    weight.grad = torch.ones(1)
    optimizer = torch.optim.AdamW([weight], lr=1, weight_decay=0)
    calls = []
    optimizer.register_step_pre_hook(lambda *_: calls.append("before"))
    optimizer.register_step_post_hook(lambda *_: calls.append("after"))

    torch_internals.step_without_hooks(torch.optim.AdamW)(optimizer)
    assert weight.item() == pytest.approx(-1)
    assert calls == []

    optimizer.step()
    assert calls == ["before", "after"]


def test_an_optimizer_class_that_was_never_used_has_no_wrapper_to_take_off():
    class Unused(torch.optim.Optimizer):
        @torch.no_grad()  # this wrapper must stay
        def step(self):
            pass

    assert torch_internals.step_without_hooks(Unused) is Unused.step


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"])
def test_a_hook_is_seen_until_it_is_removed(kind):
    lstm = nn.LSTM(2, 2)
    assert not torch_internals.has_hooks(lstm)
    handle = getattr(lstm, f"register_{kind}")(lambda *_: None)
    assert torch_internals.has_hooks(lstm)
    handle.remove()
    assert not torch_internals.has_hooks(lstm)


def test_torch_func_is_told_from_a_plain_call():
    seen = []

    def total(x):
        seen.append(torch_internals.is_inside_torch_func())
        return x.sum()

    x = torch.ones(2, 2, requires_grad=True)
    total(x).backward()
    torch.func.grad(total)(x)
    torch.func.vmap(total)(x)
    assert seen == [False, True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="torch's threads are borrowed only on Linux")
def test_the_native_library_leads_to_the_openmp_that_torch_uses():
    library = ctypes.CDLL(torch_internals.native_library_path())
    assert hasattr(library, "GOMP_parallel")
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert library.omp_get_max_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_torch_can_still_make_a_gpu_spin():
    assert list(inspect.signature(torch.cuda._sleep).parameters) == ["cycles"]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(4))


def record_results(monkeypatch, owner, method, results):
    original = getattr(owner, method)

    def recorded(*args):
        results.append(original(*args))
        return results[-1]

    monkeypatch.setattr(owner, method, recorded)


@pytest.mark.parametrize("dataset", [range(4), Stream()], ids=["indexed", "iterable"])
def test_every_batch_passes_through_a_fetcher_and_the_iterator(monkeypatch, dataset):
    parts = torch_internals.loader_parts()
    fetched = []
    returned = []
    for fetcher in parts.fetchers:
        record_results(monkeypatch, fetcher, "fetch", fetched)
    record_results(monkeypatch, parts.iterator, "__next__", returned)

    batches = list(DataLoader(dataset, batch_size=2, collate_fn=list))

    assert batches == fetched == returned == [[0, 1], [2, 3]]


class CallStack(Dataset):
    """Its one item is the names of the functions that asked for it."""

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return [frame.name for frame in traceback.extract_stack()]


@FORKS
@pytest.mark.parametrize("workers", [0, 1])
def test_workers_are_known_by_their_iterator_and_their_function(monkeypatch, workers):
    parts = torch_internals.loader_parts()
    returned = []
    record_results(monkeypatch, parts.iterator, "__next__", returned)
    context = "fork" if workers else None
    iterator = iter(DataLoader(CallStack(), None, num_workers=workers, multiprocessing_context=context))

    (callers,) = iterator

    assert returned == [callers]
    assert "fetch" in callers
    assert isinstance(iterator, parts.worker_iterator) == bool(workers)
    assert (parts.worker_function in callers) == bool(workers)
