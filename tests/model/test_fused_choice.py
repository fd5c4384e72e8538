"""When a model or a run gets the fused kernel, and when it gets torch's."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_weights, words
from torch import nn

import stocklstm
from stocklstm import StockLSTM
from stocklstm.model.kernel import choice
from stocklstm.model.kernel.lstm import fused_lstms
from stocklstm.training import assembly

WIDE = nn.LSTM(40, 512, device="meta")


def chosen(asked="auto", lstm=None, device="cpu", dtype=torch.float32, sequences=100):
    lstm = lstm or nn.LSTM(40, 72, 3)
    return choice.choose_kernel(asked, lstm, device, dtype, sequences).name


@pytest.mark.parametrize(
    ("processor", "case", "kernel"),
    [
        ("avx2", {}, "fused"),
        ("avx2", {"asked": "torch"}, "torch"),
        ("avx2", {"device": "cuda"}, "torch"),
        ("avx2", {"asked": "fused", "device": "mps"}, "torch"),
        ("avx2", {"lstm": WIDE}, "torch"),
        ("avx2", {"asked": "fused", "lstm": WIDE}, "fused"),
        ("avx2", {"dtype": torch.float64}, "torch"),
        ("avx2", {"lstm": nn.LSTM(4, 4, bidirectional=True)}, "torch"),
        ("avx2", {"lstm": nn.LSTM(4, 4).bfloat16(), "dtype": torch.bfloat16}, "torch"),
        ("avx2", {"lstm": nn.GRU(4, 4)}, "torch"),
        ("avx2", {"sequences": 2}, "torch"),
        ("avx2", {"sequences": 8}, "fused"),
        ("avx2", {"lstm": nn.LSTM(8, 8), "sequences": 1}, "fused"),
        ("avx512_f", {"sequences": 8}, "torch"),
        ("avx512_f", {"sequences": 16}, "fused"),
        ("amx_bf16", {"dtype": torch.bfloat16}, "fused"),
        ("amx_bf16", {"dtype": torch.bfloat16, "lstm": WIDE}, "torch"),
        ("amx_bf16", {}, "fused"),
    ],
)
def test_the_choice_goes_by_the_device_the_type_and_the_shape(monkeypatch, processor, case, kernel):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {processor: True}, raising=False)
    assert chosen(**case) == kernel


def test_without_numba_torchs_kernel_runs(monkeypatch):
    monkeypatch.setattr(choice, "_has_numba", lambda: False)
    assert chosen() == "torch"


@pytest.mark.filterwarnings("ignore")
def test_hooks_tracing_and_torch_func_still_see_the_lstm():
    model = StockLSTM(hidden_size=4, num_features=8, num_classes=3)
    x = torch.randn(5, 2, 8)
    if hasattr(torch.jit, "trace"):  # torch 2.16 has dropped it
        traced = model.to_torchscript(method="trace", example_inputs=x)
        torch.testing.assert_close(traced(x + 1), model(x + 1))
    assert torch.func.grad(lambda x: model(x).sum())(x).any()

    seen = []
    model.lstm.register_forward_hook(lambda *_: seen.append(1))
    model(x)
    assert seen


def test_runs_on_both_kernels_agree_and_checkpoints_move_between_them(command, small_file):
    options = TINY | {"data.path": small_file}
    fused = stocklstm.fit(None, options)
    plain = stocklstm.fit(None, options | {"model.kernel": "torch"})
    assert (fused.summary["kernel"], plain.summary["kernel"]) == ("fused", "torch")
    assert_same_weights(fused.last_checkpoint, plain.last_checkpoint, tolerance=1e-4)

    fused_scores = stocklstm.predict(fused, overrides={"model.kernel": "fused"}).score
    torch_scores = stocklstm.predict(fused, overrides={"model.kernel": "torch"}).score
    assert 0 < (fused_scores - torch_scores).abs().max() < 1e-6

    resume = ["fit", f"--ckpt_path={plain.folder}"]
    assert "Kernel torch" in command(*resume, "--trainer.max_epochs=3")
    assert "Kernel fused" in command(*resume, "--trainer.max_epochs=4", "--model.kernel=fused")
    assert "in place of model.kernel=fused" in command(*resume, "--trainer.max_epochs=5", "--trainer.precision=64")


def test_a_run_on_torchs_kernel_imports_neither_numba_nor_the_reports_libraries(small_file, command):
    command("prepare", *words(TINY), f"--data.path={small_file}")  # the formulas of a conversion need Numba
    args = ["fit", *words(TINY), f"--data.path={small_file}", "--model.kernel=torch", "--trainer.max_steps=1"]
    code = f"""
import sys
from stocklstm import cli

assert cli.run({args}) == 0
assert not {{"numba", "sklearn", "statsmodels"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_run_in_bf16_multiplies_in_bf16_and_learns_like_one_in_fp32(small_file, monkeypatch):
    options = TINY | {"data.path": small_file}
    exact = stocklstm.fit(None, options)
    asked_for_bf16 = []

    def noting_fused_lstms(lstms, x, scored, bf16, *more):
        asked_for_bf16.append(bf16)
        return fused_lstms(lstms, x, scored, bf16, *more)

    machine = replace(assembly.this_machine(), native_bf16=True)
    monkeypatch.setattr(assembly, "this_machine", lambda: machine)
    monkeypatch.setattr("stocklstm.model.kernel.lstm.HAS_FAST_BF16", True)
    monkeypatch.setattr("stocklstm.model.kernel.lstm.fused_lstms", noting_fused_lstms)
    run = stocklstm.fit(None, options | {"trainer.precision": None, "model.kernel": "fused"})

    assert run.summary["precision"] == "bf16-mixed"
    assert set(asked_for_bf16) == {True}
    np.testing.assert_allclose(run.metrics.val_loss, exact.metrics.val_loss, atol=5e-3)
