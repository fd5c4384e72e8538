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
for shape, days, batch, bf16 in (((5, 13, 2), 9, 101, False), ((1, 1, 1), 1, 1, False), ((37, 72, 2), 5, 70, True)):
    torch.manual_seed(0)
    test_fused.assert_matches_float64(
        torch.nn.LSTM(*shape), torch.randn(days, batch, shape[0]), min(3, days), bf16, 5e-2 if bf16 else 2e-5
    )
test_fused.test_dropout_matches_two_layers_with_the_same_mask_between(2)
test_fused.test_an_unscaled_feature_gets_no_gradient_through_the_gates_that_it_saturates()
print("width", target.WIDTH)
"""


def start(code, **environment):
    environment = (
        os.environ
        | {"PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in ("tests", "tests/model"))}
        | environment
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes)


def output_of(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def test_four_lanes_without_fused_multiply_adds_in_two_processes_that_share_a_new_cache(tmp_path):
    both = [start(CHECK, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    output = "".join(map(output_of, both))
    assert output.count("width 4") == 2 and output.count("Compiling") == 1


def test_the_other_width_of_avx(tmp_path):
    """With AVX-512 this runs AVX2. Without, it runs AVX-512's blocks, and LLVM splits each register in two."""
    if target.WIDTH == 16:
        options, code, width = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}, "", 8
    else:
        options, code, width = (
            {},
            "from stocklstm.model.networks.fused import target as t; t.WIDTH, t.TILE, t.REGISTERS = 16, 48, 32",
            16,
        )
    assert f"width {width}" in output_of(start(code + CHECK, NUMBA_CACHE_DIR=str(tmp_path), **options))


def test_avx512_bf16_compiles_to_its_dot_product():
    code = """
from stocklstm.model.networks.fused import compiling
for function in compiling._jit(None):
    text = function.inspect_asm(function.signatures[0])
    assert "vdpbf16ps" in text and "vfmadd231ps" in text and "%zmm31" in text
"""
    features = "+avx,+avx2,+fma,+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx512bf16"
    output_of(start(code, NUMBA_CPU_NAME="znver4", NUMBA_CPU_FEATURES=features))
