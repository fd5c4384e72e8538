"""The kernel as other processors get it. Numba reads its target once, so each needs a process of its own."""

import os
import platform
import subprocess
import sys

import pytest
from helpers import ROOT

from stocklstm.common.compiling import cache_root
from stocklstm.model.kernel import processor

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
CHECK = """
import torch, test_fused
from stocklstm.model.kernel import processor

cases = [((5, 13, 2), 9, 101, False), ((1, 1, 1), 1, 1, False), ((37, 72, 2), 5, 70, True)]
for shape, days, batch, bf16 in cases:
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(*shape)
    x = torch.randn(days, batch, lstm.input_size)
    test_fused.assert_matches_float64(lstm, x, min(3, days), bf16)
test_fused.test_dropout_matches_two_layers_with_the_same_mask_between(2)
for bf16 in (False, True):
    test_fused.test_an_unscaled_feature_gets_no_gradient_through_the_gates_that_it_saturates(bf16)
    members = test_fused.test_members_in_one_call_match_each_on_its_own_in_float64.hypothesis.inner_test
    members([[0, 1], [19, 3, 4]], batch=61, hidden=9, layers=2, width=3, cores=2, bf16=bf16)
print("width", processor.WIDTH)
"""
AS_WIDE_AS_AVX512 = """
from stocklstm.model.kernel import processor

processor.WIDTH = 16
processor.TILE = 48
processor.REGISTERS = 32
"""
# Only these routines hold instructions that differ among processors of one width.
PRINT_PRODUCTS = """
from numba import types

from stocklstm.model.kernel import processor

processor.HAS_AMX = {has_amx}
from stocklstm.model.kernel import amx, products
from stocklstm.model.kernel.simd import integer, pointer, routine

@routine
def around_a_pass():
    amx.begin()
    amx.end()

arguments = [
    (products.multiply, (pointer, pointer, integer, pointer, *[integer] * 4, types.boolean, pointer, integer)),
    (products.add_products, (pointer, integer, pointer, pointer, *[integer] * 4, types.boolean)),
    (around_a_pass, ()),
]
for function, signature in arguments:
    function.compile(signature)
    print(function.inspect_asm(signature), "END OF ROUTINE")
"""


def output_of(code, **variables):
    paths = os.pathsep.join(str(folder) for folder in (ROOT, ROOT / "tests/model"))
    # As for this processor, a whole kernel is compiled only when its source has changed. This folder keeps them.
    kernels = str(cache_root() / "kernels-of-other-processors")
    environment = os.environ | {"PYTHONPATH": paths, "NUMBA_CACHE_DIR": kernels} | variables
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_four_lanes_without_fused_multiply_adds():
    assert "width 4" in output_of(CHECK, NUMBA_CPU_NAME="generic")


def test_the_other_width_of_avx():
    """With AVX-512 this runs AVX2. Without, it runs AVX-512's blocks, and LLVM splits each register in two."""
    if processor.WIDTH == 16:
        avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
        assert "width 8" in output_of(CHECK, **avx2)
    else:
        assert "width 16" in output_of(AS_WIDE_AS_AVX512 + CHECK)


@pytest.mark.parametrize(
    ("name", "has_amx", "instruction"), [("znver4", False, "vdpbf16ps"), ("sapphirerapids", True, "tdpbf16ps")]
)
def test_bf16_compiles_to_each_processors_own_instruction(name, has_amx, instruction):
    """It also runs, if this processor can and the other tests do not cover it."""
    if has_amx and processor.HAS_AMX:
        pytest.skip("every test of bf16 runs it here")
    code = PRINT_PRODUCTS.format(has_amx=has_amx)
    if processor.HAS_AMX:
        code += CHECK
    features = "+avx,+avx2,+fma,+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx512bf16"
    if has_amx:
        features += ",+amx-tile,+amx-bf16"
    *products, around, _ = output_of(code, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features).split("END OF ROUTINE")
    assert len(products) == 2
    for assembly in products:
        assert [wanted for wanted in (instruction, "vfmadd231ps", "%zmm27") if wanted not in assembly] == []
    assert ("ldtilecfg" in around) == ("tilerelease" in around) == has_amx
