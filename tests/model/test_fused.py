import copy
import gc
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_weights, words
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

import stocklstm
from stocklstm import StockLSTM
from stocklstm.model.networks.fused import choice, compiling, target, threads
from stocklstm.model.networks.fused.choice import choose_kernel
from stocklstm.model.networks.fused.lstm import fused_lstm, share_out
from stocklstm.training import assembly


@pytest.fixture(autouse=True)
def one_thread_afterwards():
    yield
    torch.set_num_threads(1)


def results(run, lstm, x):
    """The output, then the gradients of the input and of each weight."""
    x = x.to(lstm.weight_hh_l0.dtype).clone().requires_grad_()
    out = run(lstm, x)
    weighting = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return [out.detach(), *torch.autograd.grad((out * weighting).sum(), [x, *lstm.parameters()])]


def assert_close(found, expected, tolerance):
    for ours, exact in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=tolerance * float(exact.abs().max()) + 1e-7)


def assert_matches_float64(lstm, x, scored, bf16=False, tolerance=2e-5):
    padded = lambda x: nn.functional.pad(x, (0, lstm.input_size - x.shape[2]))  # noqa: E731
    expected = results(lambda lstm, x: lstm(padded(x))[0][-scored:], copy.deepcopy(lstm).double(), x)
    found = results(lambda lstm, x: fused_lstm(lstm, x, scored, bf16), lstm, x)
    assert_close(found, expected, tolerance)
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
    lstm, x = nn.LSTM(features + spare, hidden, layers), torch.randn(days, batch, features)
    assert_matches_float64(lstm, x, min(scored, days), bf16, 5e-2 if bf16 else 2e-5)


@given(scale=st.sampled_from([5, 30, 1000]), hidden=st.integers(1, 20), seed=st.integers(0, 9))
def test_saturated_gates_match_float64(scale, hidden, seed):
    torch.manual_seed(seed)
    lstm, x = nn.LSTM(6, hidden, 2), torch.randn(8, 20, 6)
    for bias in (lstm.bias_ih_l0, lstm.bias_ih_l1):
        bias.data[::2] *= scale * hidden**0.5
    found = results(lambda lstm, x: fused_lstm(lstm, x, 8), lstm, x)
    for ours, exact in zip(found, results(lambda lstm, x: lstm(x)[0], copy.deepcopy(lstm).double(), x), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=1e-4, atol=2e-5)


def test_an_unscaled_feature_gets_no_gradient_through_the_gates_that_it_saturates():
    torch.manual_seed(0)
    lstm, x = nn.LSTM(3, 9), torch.randn(5, 12, 3).sign() * torch.tensor([1e9, 1, 1])
    fused_lstm(lstm, x, 5).sum().backward()
    assert not lstm.weight_ih_l0.grad.any()


def test_bf16_rounds_only_the_products_operands():
    torch.manual_seed(0)
    lstm, x = nn.LSTM(7, 9), torch.randn(6, 20, 7)
    rounded = lambda values: values.detach().bfloat16().double()  # noqa: E731
    h = c = torch.zeros(20, 9)
    for day in x:
        gates = rounded(day) @ rounded(lstm.weight_ih_l0).T + rounded(h) @ rounded(lstm.weight_hh_l0).T
        i, f, u, o = (gates + lstm.bias_ih_l0 + lstm.bias_hh_l0).chunk(4, dim=1)
        c = f.sigmoid() * c + i.sigmoid() * u.tanh()
        h = o.sigmoid() * c.tanh()
    errors = [(fused_lstm(lstm, x, 1, bf16)[0] - h).abs().median() for bf16 in (True, False)]
    assert errors[0] < 1e-6 < errors[1]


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
    lstm, x = nn.LSTM(4, 11, 2, dropout=0.3), torch.randn(7, 61, 4)

    def by_layer(lstm, x):
        for layer, weights in enumerate(lstm.all_weights):
            single = nn.LSTM(x.shape[2], 11).double()
            named = dict(zip(single.state_dict(), weights, strict=True))
            x = torch.func.functional_call(single, named, x * kept / 0.7 if layer else x)[0]
        return x

    expected = results(by_layer, copy.deepcopy(lstm).double(), x)
    torch.manual_seed(5)
    assert_close(results(lambda lstm, x: fused_lstm(lstm, x, 7), lstm, x), expected, 2e-5)
    assert_matches_float64(lstm.eval(), x, 7)


def test_dropout_masks_are_independent():
    first, second = (dropout_masks(30, 96, 40, 0.25, seed).double() for seed in (0, 1))
    assert float(first.mean()) == pytest.approx(0.75, abs=0.005)
    for other in (second, *(first.roll(1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.flatten(), other.flatten())[0, 1]) < 0.012


@pytest.mark.parametrize("bf16", [False, True])
def test_a_nan_stays_a_nan_and_in_its_own_sequence(bf16):
    lstm, x = nn.LSTM(3, 5, 2, dropout=0.1), torch.randn(6, 10, 3)
    x[2, 4, 1] = torch.nan
    out = fused_lstm(lstm, x, 6, bf16)
    expected = torch.zeros(6, 10, 5, dtype=torch.bool)
    expected[2:, 4] = True
    assert out.isnan().equal(expected)
    out.sum().backward()
    assert all(weights.grad.isnan().any() for weights in lstm.parameters())


def test_a_sequence_gives_the_same_bits_in_any_batch_and_on_any_threads():
    lstm, x = nn.LSTM(5, 13, 2), torch.randn(9, 100, 5)
    whole = fused_lstm(lstm, x, 9)
    torch.set_num_threads(3)
    assert all(fused_lstm(lstm, x[:, part], 9).equal(whole[:, part]) for part in (slice(7, 8), slice(3, 70)))


@pytest.mark.parametrize("openmp", [True, False])
def test_threads_repeat_exactly_and_pass_errors_on(monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp", lambda: None)
    torch.set_num_threads(3)
    lstm, x = nn.LSTM(5, 13, 2), torch.randn(9, 100, 5)
    first, second = (results(lambda lstm, x: fused_lstm(lstm, x, 2), lstm, x) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert_matches_float64(lstm, x, 2)

    def interrupted(part):
        if part == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.in_parallel(interrupted, 3)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_no_interrupt_is_lost():
    before, pauses = signal.signal(signal.SIGALRM, signal.default_int_handler), np.random.default_rng(0).random(300)
    gc.disable()  # an interrupt inside a finalizer of another test's garbage would be lost to Python itself
    try:
        for pause in pauses:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + pause / 1000)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    threads.in_parallel(lambda part: None, 2)
                time.sleep(1)
    finally:
        gc.enable()
        signal.signal(signal.SIGALRM, before)


def test_backward_can_run_twice():
    lstm = nn.LSTM(2, 3, 2)
    loss = fused_lstm(lstm, torch.randn(4, 5, 2), 2).sum()
    first, second = (torch.autograd.grad(loss, list(lstm.parameters()), retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


@given(st.integers(1, 3000), st.integers(1, 70))
def test_tiles_cover_the_batch_once_and_evenly(batch, cores):
    shares = share_out(batch, cores)
    lanes = [lane for tiles in shares for first, count in tiles for lane in range(first, first + count)]
    assert lanes == list(range(len(lanes))) and 0 <= len(lanes) - batch < target.WIDTH
    assert max(tiles[:, 1].max() for tiles in shares) <= target.TILE and len(shares) <= cores
    assert np.ptp([tiles[:, 1].sum() for tiles in shares]) <= target.WIDTH


def test_auto_goes_by_the_device_the_type_and_the_shape(monkeypatch):
    def chosen(asked="auto", lstm=None, device="cpu", dtype=torch.float32, sequences=100):
        return choose_kernel(asked, lstm or nn.LSTM(40, 72, 3), device, dtype, sequences).name

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    wide = nn.LSTM(40, 512, device="meta")
    assert [chosen(), chosen("fused", wide)] == ["fused"] * 2
    assert {chosen("torch"), chosen(device="cuda"), chosen("fused", device="mps"), chosen(lstm=wide)} == {"torch"}
    assert {chosen(dtype=torch.float64), chosen(lstm=nn.LSTM(4, 4, bidirectional=True)), chosen(lstm=nn.GRU(4, 4))} == {
        "torch"
    }
    assert [chosen(sequences=2), chosen(sequences=8), chosen(lstm=nn.LSTM(8, 8), sequences=1)] == [
        "torch",
        "fused",
        "fused",
    ]
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True})
    assert [chosen(sequences=8), chosen(sequences=16)] == ["torch", "fused"]
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    assert [chosen(dtype=torch.bfloat16), chosen()] == ["torch", "fused"]
    monkeypatch.setattr(choice, "_has_numba", lambda: False)
    assert chosen() == "torch"


@pytest.mark.filterwarnings("ignore")
def test_hooks_tracing_and_torch_func_still_see_the_lstm():
    model, x, seen = StockLSTM(hidden_size=4, num_features=8, num_classes=3), torch.randn(5, 2, 8), []
    torch.testing.assert_close(model.to_torchscript(method="trace", example_inputs=x)(x + 1), model(x + 1))
    assert torch.func.grad(lambda x: model(x).sum())(x).any()
    model.lstm.register_forward_hook(lambda *_: seen.append(1))
    model(x)
    assert seen


def test_runs_on_both_kernels_agree_and_checkpoints_move_between_them(command, small_file):
    options = TINY | {"data.path": small_file}
    fused, plain = (stocklstm.fit(None, options | more) for more in ({}, {"model.kernel": "torch"}))
    assert (fused.summary["kernel"], plain.summary["kernel"]) == ("fused", "torch")
    assert_same_weights(fused.last_checkpoint, plain.last_checkpoint, tolerance=1e-4)
    scores = [stocklstm.predict(fused, overrides={"model.kernel": kernel}).score for kernel in ("fused", "torch")]
    assert 0 < (scores[0] - scores[1]).abs().max() < 1e-6
    resume = ["fit", f"--ckpt_path={plain.folder}"]
    assert "Kernel torch" in command(*resume, "--trainer.max_epochs=3")
    assert "Kernel fused" in command(*resume, "--trainer.max_epochs=4", "--model.kernel=fused")
    assert "in place of model.kernel=fused" in command(*resume, "--trainer.max_epochs=5", "--trainer.precision=64")


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_run_on_torchs_kernel_imports_neither_numba_nor_the_reports_libraries(small_file):
    args = ["fit", *words(TINY), f"--data.path={small_file}", "--model.kernel=torch", "--trainer.max_steps=1"]
    python(
        f"import sys; from stocklstm import cli; assert cli.run({args}) == 0; "
        "assert not {'numba', 'sklearn', 'statsmodels'} & set(sys.modules)"
    )


@pytest.fixture
def stub_kernel(monkeypatch):
    """The real cache around functions that compile at once."""

    def forward(problem, tiles, taken, a, b, c, d, e, f):
        return

    def backward(problem, tiles, a, b, c, d, e, f, g):
        return

    monkeypatch.setattr(compiling.kernel, "forward", forward)
    monkeypatch.setattr(compiling.kernel, "backward", backward)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "kernels")
    return compiling.compiled.__wrapped__


def test_the_cache_is_reused_mended_and_kept_apart_for_each_processor(stub_kernel, capsys, monkeypatch):
    def compiles():
        hits = stub_kernel().forward.stats.cache_hits
        assert ("Compiling the fused LSTM kernel" in capsys.readouterr().err) == (not hits)
        return not hits

    assert [compiles(), compiles()] == [True, False]
    for file in Path("kernels").rglob("*.nbc"):
        file.write_bytes(file.read_bytes().replace(b"ELF", b"elf") + b" ")
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(target, "FEATURES", "+neon")
    assert compiles()


def test_without_a_folder_to_write_to_it_compiles_and_says_so(stub_kernel, capsys):
    Path("kernels").write_text("a file in the folder's place")
    assert stub_kernel().backward.signatures
    assert "Set NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_a_run_in_bf16_uses_the_dot_product_and_learns_like_one_in_fp32(small_file, monkeypatch):
    exact = stocklstm.fit(None, TINY | {"data.path": small_file})
    machine, asked = replace(assembly.this_machine(), native_bf16=True), []
    monkeypatch.setattr(assembly, "this_machine", lambda: machine)
    monkeypatch.setattr("stocklstm.model.networks.fused.lstm.HAS_BF16_DOT", True)
    monkeypatch.setattr(
        "stocklstm.model.networks.fused.lstm.fused_lstm",
        lambda *args, bf16: asked.append(bf16) or fused_lstm(*args, bf16),
    )
    run = stocklstm.fit(None, TINY | {"data.path": small_file, "trainer.precision": None, "model.kernel": "fused"})
    assert run.summary["precision"] == "bf16-mixed" and set(asked) == {True}
    np.testing.assert_allclose(run.metrics.val_loss, exact.metrics.val_loss, atol=5e-3)
