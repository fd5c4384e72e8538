"""The kernel as other processors get it. Numba reads its target once, so each needs a process of its own."""

import os
import platform
import subprocess
import sys

import pytest
from helpers import ROOT

from stocklstm.model.networks.fused import target

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
CHECK = """
import torch, test_fused
from stocklstm.model.networks.fused import target

cases = [((5, 13, 2), 9, 101, False), ((1, 1, 1), 1, 1, False), ((37, 72, 2), 5, 70, True)]
for shape, days, batch, bf16 in cases:
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(*shape)
    x = torch.randn(days, batch, lstm.input_size)
    test_fused.assert_matches_float64(lstm, x, min(3, days), bf16)
test_fused.test_dropout_matches_two_layers_with_the_same_mask_between(2)
test_fused.test_an_unscaled_feature_gets_no_gradient_through_the_gates_that_it_saturates()
print("width", target.WIDTH)
"""
AS_WIDE_AS_AVX512 = """
from stocklstm.model.networks.fused import target

target.WIDTH = 16
target.TILE = 48
target.REGISTERS = 32
"""


def start(code, **variables):
    paths = os.pathsep.join(str(folder) for folder in (ROOT, ROOT / "tests/model"))
    environment = os.environ | {"PYTHONPATH": paths} | variables
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def output_of(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def test_four_lanes_without_fused_multiply_adds_in_two_processes_that_share_a_new_cache(tmp_path):
    both = [start(CHECK, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    output = "".join(map(output_of, both))
    assert output.count("width 4") == 2
    assert output.count("Compiling") == 1


def test_the_other_width_of_avx(tmp_path):
    """With AVX-512 this runs AVX2. Without, it runs AVX-512's blocks, and LLVM splits each register in two."""
    if target.WIDTH == 16:
        avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
        assert "width 8" in output_of(start(CHECK, NUMBA_CACHE_DIR=str(tmp_path), **avx2))
    else:
        assert "width 16" in output_of(start(AS_WIDE_AS_AVX512 + CHECK, NUMBA_CACHE_DIR=str(tmp_path)))


@pytest.mark.parametrize(
    ("processor", "has_amx", "instruction"), [("znver4", False, "vdpbf16ps"), ("sapphirerapids", True, "tdpbf16ps")]
)
def test_bf16_compiles_to_each_processors_own_instruction(tmp_path, processor, has_amx, instruction):
    """It also runs, if this processor can and the other tests do not cover it."""
    if has_amx and target.HAS_AMX:
        pytest.skip("every test of bf16 runs it here")
    code = f"""
from stocklstm.model.networks.fused import target

target.HAS_AMX = {has_amx}
from stocklstm.model.networks.fused import compiling

for function in compiling.compiled():
    text = function.inspect_asm(function.signatures[0])
    for wanted in ("{instruction}", "vfmadd231ps", "%zmm27"):
        assert wanted in text, wanted
"""
    if target.HAS_AMX:
        code += CHECK
    features = "+avx,+avx2,+fma,+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx512bf16"
    if has_amx:
        features += ",+amx-tile,+amx-bf16"
    output_of(start(code, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path)))
