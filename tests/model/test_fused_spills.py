"""The fp32 products as Arm gets them: no inner loop may keep a sum on the stack. Any processor can compile them."""

import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT

PRINT_ARM_ASSEMBLY = """
import re

from llvmlite import binding
from numba import types

from stocklstm.model.kernel import processor

is_native = processor.IS_ARM
processor.IS_ARM = True
processor.REGISTERS = 32
from stocklstm.model.kernel import products
from stocklstm.model.kernel.simd import integer, pointer

arguments = {
    products.multiply: (pointer, pointer, integer, pointer, *[integer] * 4, types.boolean, pointer, integer),
    products.add_products: (pointer, integer, pointer, pointer, *[integer] * 4, types.boolean),
}
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
arm = binding.Target.from_triple("aarch64-unknown-linux-gnu")
for routine, signature in arguments.items():
    routine.compile(signature)
    if is_native:
        print(routine.inspect_asm(signature))
    else:
        for_any_processor = re.sub(r"(?m)^target .*", "", routine.inspect_llvm(signature))
        for cpu in ("generic", "neoverse-n1", "neoverse-v2", "apple-m1"):
            machine = arm.create_target_machine(cpu=cpu, opt=3)
            print(machine.emit_assembly(binding.parse_assembly(for_any_processor)))
"""


def inner_loops(assembly):
    """Each stretch from a label to the branch back to it, with no other label between."""
    parts = re.split(r"(?m)^(\.?LBB\w+):.*$", assembly)
    for label, code in zip(parts[1::2], parts[2::2], strict=True):
        body, branch_back, _ = code.partition(f"{label}\n")
        if branch_back:
            yield body


@pytest.mark.skipif(sys.platform != "linux", reason="other builds of LLVM may lack the Arm target")
def test_no_fp32_product_spills_a_register():
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CPU_NAME": "generic"}
    assembly = subprocess.check_output([sys.executable, "-c", PRINT_ARM_ASSEMBLY], env=environment, text=True)

    # The loops that shift are bf16's, which Arm never runs.
    products = [loop for loop in inner_loops(assembly) if "\tfmla" in loop and "\tshl" not in loop]
    assert len(products) >= 6  # two kinds of product, in three widths
    spills = [re.findall(r"\t(?:ld|st)\w+\t[qds]\d+.*\[sp.*", loop) for loop in products]
    assert spills == [[]] * len(products)
