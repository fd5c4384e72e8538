"""The fused kernel's numbers, against torch's LSTM in float64."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from stocklstm.model.kernel.lstm import fused_lstms


@pytest.fixture(autouse=True)
def one_thread_afterwards():
    yield
    torch.set_num_threads(1)


def fused_lstm(lstm, x, scored, bf16=False):
    return fused_lstms([lstm], x, scored, bf16)[0]


def results(run, lstm, x):
    """The output of `run(lstm, x)`, then the gradients of the input and of each weight."""
    x = x.to(next(lstm.parameters()).dtype).clone().requires_grad_()
    out = run(lstm, x)
    weighting = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad((out * weighting).sum(), [x, *lstm.parameters()])
    return [out.detach(), *gradients]


def fused_results(lstm, x, scored, bf16=False):
    return results(partial(fused_lstm, scored=scored, bf16=bf16), lstm, x)


def float64_results(lstm, x, scored):
    def run(lstm, x):
        padded = nn.functional.pad(x, (0, lstm.input_size - x.shape[2]))
        return lstm(padded)[0][-scored:]

    return results(run, copy.deepcopy(lstm).double(), x)


def assert_close(found, expected, tolerance):
    for ours, exact in zip(found, expected, strict=True):
        largest = float(exact.abs().max())
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance * largest + 1e-7)


def assert_matches_float64(lstm, x, scored, bf16=False):
    found = fused_results(lstm, x, scored, bf16)
    assert_close(found, float64_results(lstm, x, scored), tolerance=5e-2 if bf16 else 2e-5)
    with torch.no_grad():
        assert fused_lstm(lstm, x, scored, bf16).equal(found[0])


@given(
    days=st.integers(1, 14),
    batch=st.integers(1, 110),
    features=st.integers(1, 40),
    spare=st.integers(0, 3),
    hidden=st.integers(1, 40),
    layers=st.integers(1, 4),
    scored=st.integers(1, 14),
    cores=st.integers(1, 3),
    bf16=st.booleans(),
)
@example(days=21, batch=50, features=36, spare=4, hidden=72, layers=3, scored=1, cores=2, bf16=False)
@example(days=240, batch=9, features=1, spare=7, hidden=25, layers=1, scored=42, cores=1, bf16=False)
@example(days=3, batch=30, features=400, spare=0, hidden=130, layers=2, scored=2, cores=1, bf16=False)
@example(days=11, batch=55, features=401, spare=0, hidden=130, layers=2, scored=2, cores=1, bf16=True)
def test_outputs_and_gradients_match_float64(days, batch, features, spare, hidden, layers, scored, cores, bf16):
    torch.manual_seed(0)
    torch.set_num_threads(cores)
    lstm = nn.LSTM(features + spare, hidden, layers)
    x = torch.randn(days, batch, features)
    assert_matches_float64(lstm, x, min(scored, days), bf16)


@given(
    columns=st.lists(st.lists(st.integers(0, 19), min_size=1, unique=True), min_size=1, max_size=5),
    batch=st.integers(1, 110),
    hidden=st.integers(1, 20),
    layers=st.integers(1, 3),
    width=st.integers(0, 20),
    cores=st.integers(1, 4),
    bf16=st.booleans(),
)
@example(columns=[[0, 1], [19, 3, 4]], batch=50, hidden=32, layers=2, width=1, cores=2, bf16=False)
def test_members_in_one_call_match_each_on_its_own_in_float64(columns, batch, hidden, layers, width, cores, bf16):
    torch.manual_seed(0)
    torch.set_num_threads(cores)
    lstms = nn.ModuleList(nn.LSTM(len(own), hidden, layers) for own in columns)
    heads = nn.ModuleList(nn.Linear(hidden, width) if width else nn.Identity() for _ in columns)
    members = nn.ModuleList([lstms, heads])
    x = torch.randn(7, batch, 20)

    def together(members, x):
        return fused_lstms(members[0], x, 4, bf16, members[1] if width else (), columns)

    def one_by_one(members, x):
        return torch.stack([head(lstm(x[..., own])[0][-4:]) for lstm, head, own in zip(*members, columns, strict=True)])

    found = results(together, members, x)
    assert_close(found, results(one_by_one, copy.deepcopy(members).double(), x), 5e-2 if bf16 else 2e-5)
    assert all(map(torch.equal, found, results(together, members, x)))
    with torch.no_grad():
        assert together(members, x).equal(found[0])


@given(scale=st.sampled_from([5, 30, 1000]), hidden=st.integers(1, 20), seed=st.integers(0, 9))
def test_saturated_gates_match_float64(scale, hidden, seed):
    torch.manual_seed(seed)
    lstm = nn.LSTM(6, hidden, 2)
    x = torch.randn(8, 20, 6)
    for bias in (lstm.bias_ih_l0, lstm.bias_ih_l1):
        bias.data[::2] *= scale * hidden**0.5
    for ours, exact in zip(fused_results(lstm, x, 8), float64_results(lstm, x, 8), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("bf16", [False, True])
def test_an_unscaled_feature_gets_no_gradient_through_the_gates_that_it_saturates(bf16):
    torch.manual_seed(0)
    lstm = nn.LSTM(3, 9)
    x = torch.randn(5, 12, 3).sign() * torch.tensor([1e9, 1, 1])
    fused_lstm(lstm, x, 5, bf16).sum().backward()
    assert not lstm.weight_ih_l0.grad.any()


def test_bf16_rounds_the_products_operands_and_little_else():
    torch.manual_seed(0)
    lstm = nn.LSTM(7, 9)
    x = torch.randn(6, 20, 7)

    def rounded(values):
        return values.detach().bfloat16().double()

    h = c = torch.zeros(20, 9)
    for day in x:
        gates = rounded(day) @ rounded(lstm.weight_ih_l0).T + rounded(h) @ rounded(lstm.weight_hh_l0).T
        i, f, u, o = (gates + lstm.bias_ih_l0 + lstm.bias_hh_l0).chunk(4, dim=1)
        c = f.sigmoid() * c + i.sigmoid() * u.tanh()
        h = o.sigmoid() * c.tanh()
    bf16_error = (fused_lstm(lstm, x, 1, bf16=True)[0] - h).abs().median()
    fp32_error = (fused_lstm(lstm, x, 1, bf16=False)[0] - h).abs().median()
    assert 3 * bf16_error < 1e-4 < fp32_error


def test_in_bf16_a_gate_that_is_nearly_open_keeps_its_gradient():
    torch.manual_seed(0)
    lstm = nn.LSTM(3, 9)
    forget_gates = slice(9, 18)
    lstm.bias_ih_l0.data[forget_gates] = 6.5  # 0.9985, which bf16 would round to 1
    x = torch.randn(12, 40, 3)
    ours = fused_results(lstm, x, 12, bf16=True)[-1][forget_gates]
    exact = float64_results(lstm, x, 12)[-1][forget_gates]
    assert_close([ours], [exact], 0.1)


def dropout_masks(days, batch, hidden, rate, seed):
    """Read the mask off the output of a second layer whose only path is one input to its own unit's update gate."""
    probe = nn.LSTM(1, hidden, 2, dropout=rate)
    for weights in probe.parameters():
        weights.data.zero_()
    probe.bias_ih_l0.data.fill_(1)
    probe.bias_ih_l1.data[hidden : 2 * hidden] = -99
    probe.weight_ih_l1.data[2 * hidden : 3 * hidden] = torch.eye(hidden)
    torch.manual_seed(seed)
    return fused_lstm(probe, torch.zeros(days, batch, 1), days) != 0


@pytest.mark.parametrize("cores", [1, 3])
def test_dropout_matches_two_layers_with_the_same_mask_between(cores):
    kept = dropout_masks(7, 61, 11, 0.3, seed=5)
    torch.set_num_threads(cores)
    lstm = nn.LSTM(4, 11, 2, dropout=0.3)
    x = torch.randn(7, 61, 4)

    def by_layer(lstm, x):
        for layer, weights in enumerate(lstm.all_weights):
            single = nn.LSTM(x.shape[2], 11).double()
            named = dict(zip(single.state_dict(), weights, strict=True))
            if layer:
                x = x * kept / 0.7
            x = torch.func.functional_call(single, named, x)[0]
        return x

    expected = results(by_layer, copy.deepcopy(lstm).double(), x)
    torch.manual_seed(5)
    assert_close(fused_results(lstm, x, 7), expected, 2e-5)
    assert_matches_float64(lstm.eval(), x, 7)


def test_dropout_masks_are_independent():
    first = dropout_masks(30, 96, 40, 0.25, seed=0).double()
    second = dropout_masks(30, 96, 40, 0.25, seed=1).double()
    assert float(first.mean()) == pytest.approx(0.75, abs=0.005)
    for other in (second, *(first.roll(1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.flatten(), other.flatten())[0, 1]) < 0.012


@pytest.mark.parametrize("bf16", [False, True])
def test_a_nan_stays_a_nan_and_in_its_own_sequence(bf16):
    lstm = nn.LSTM(3, 5, 2, dropout=0.1)
    x = torch.randn(6, 10, 3)
    x[2, 4, 1] = torch.nan
    out = fused_lstm(lstm, x, 6, bf16)
    expected = torch.zeros(6, 10, 5, dtype=torch.bool)
    expected[2:, 4] = True
    assert out.isnan().equal(expected)
    out.sum().backward()
    assert all(weights.grad.isnan().any() for weights in lstm.parameters())


def test_in_bf16_a_nan_reaches_no_later_tile():
    """Padding is multiplied by zero, so a NaN that an earlier tile left there would spread."""
    lstm = nn.LSTM(30, 5, 2)
    x = torch.randn(3, 200, 30)
    x[:, :48] = torch.nan
    x.requires_grad_()
    out = fused_lstm(lstm, x, 3, bf16=True)
    out.sum().backward()
    assert out[:, 48:].isfinite().all()
    assert x.grad[:, 48:].isfinite().all()


@pytest.mark.parametrize("bf16", [False, True])
def test_a_sequence_gives_the_same_bits_in_any_batch_and_on_any_threads(bf16):
    lstm = nn.LSTM(5, 13, 2)
    x = torch.randn(9, 100, 5)
    whole = fused_lstm(lstm, x, 9, bf16)
    torch.set_num_threads(3)
    for part in (slice(7, 8), slice(3, 70)):
        assert fused_lstm(lstm, x[:, part], 9, bf16).equal(whole[:, part])


@pytest.mark.parametrize("openmp", [True, False])
def test_gradients_on_several_threads_repeat_exactly(monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr("stocklstm.model.kernel.threads._openmp", lambda: None)
    torch.set_num_threads(3)
    lstm = nn.LSTM(5, 13, 2)
    x = torch.randn(9, 100, 5)
    first = fused_results(lstm, x, 2)
    second = fused_results(lstm, x, 2)
    assert all(map(torch.equal, first, second))
    assert_matches_float64(lstm, x, 2)


def test_backward_can_run_twice():
    lstm = nn.LSTM(2, 3, 2)
    loss = fused_lstm(lstm, torch.randn(4, 5, 2), 2).sum()
    first = torch.autograd.grad(loss, list(lstm.parameters()), retain_graph=True)
    second = torch.autograd.grad(loss, list(lstm.parameters()))
    assert all(map(torch.equal, first, second))
