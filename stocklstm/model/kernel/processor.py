"""The processor that Numba compiles for: this one, unless NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name another."""

import ctypes
import sys

from llvmlite import binding
from numba.core import codegen, config

_settings = vars(config)
TRIPLE: str = binding.get_process_triple()
CPU: str = _settings["CPU_NAME"] or binding.get_host_cpu_name()
FEATURES: str = codegen.get_host_cpu_features() if _settings["CPU_FEATURES"] is None else _settings["CPU_FEATURES"]


def _has(feature: str) -> bool:
    return f"+{feature}" in FEATURES.split(",")


def _floats_in_a_register() -> int:
    if _has("avx512f"):
        return 16
    if _has("avx"):
        return 8
    return 4  # NEON and SSE


def _may_use_amx() -> bool:
    """Ask Linux for the use of AMX, since it must save the larger registers. No other system has been tried."""
    if sys.platform != "linux" or not (_has("amx-bf16") and _has("amx-tile") and _has("avx512f")):
        return False
    arch_prctl = 158
    request_permission = 0x1023
    tile_data = 18
    return ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0


IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
HAS_BF16_DOT = _has("avx512bf16")
HAS_AMX = _may_use_amx()
# On Intel's processors the dot product is slower than two multiply-adds in fp32.
HAS_FAST_BF16 = HAS_AMX or (HAS_BF16_DOT and CPU.startswith("znver"))
WIDTH = _floats_in_a_register()
REGISTERS = 32 if WIDTH == 16 or IS_ARM else 16
# A matrix product works on blocks of ROWS rows by up to VECTORS registers. AMD's dot product takes so long that a
# block of one register needs twelve sums to keep it busy.
ROWS = 16 if HAS_FAST_BF16 and not HAS_AMX else 8
VECTORS = 3
SQUARE = 16  # AMX works on squares of this many rows and floats
# The most sequences that go through the LSTM together, one in each lane of the registers.
TILE = VECTORS * WIDTH
