"""The folder that keeps the compiled kernel."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from stocklstm.model.kernel import compiling, processor

QUICK_KERNEL = """
from stocklstm.model.kernel import compiling

def forward(problem, tiles, taken, a, b, c, d, e, f):
    return

def backward(problem, tiles, a, b, c, d, e, f, g, h):
    return

compiling.forward.forward = forward
compiling.backward.backward = backward
print("ready", flush=True)
input()
compiling.compiled()
"""


@pytest.fixture
def load_kernel(monkeypatch):
    """The real cache, as a new process would use it, around functions that compile at once."""

    def forward(problem, tiles, taken, a, b, c, d, e, f):
        return

    def backward(problem, tiles, a, b, c, d, e, f, g, h):
        return

    monkeypatch.setattr(compiling.forward, "forward", forward)
    monkeypatch.setattr(compiling.backward, "backward", backward)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "kernels")
    return compiling.compiled.__wrapped__


def test_the_cache_is_reused_mended_and_kept_apart_for_each_processor(load_kernel, capsys, monkeypatch):
    def compiles():
        forward, *_ = load_kernel()
        has_compiled = not forward.stats.cache_hits
        has_said_so = "Compiling the fused LSTM kernel" in capsys.readouterr().err
        assert has_said_so == has_compiled
        return has_compiled

    assert compiles()
    assert not compiles()

    for file in Path("kernels").rglob("*.nbc"):
        file.write_bytes(file.read_bytes().replace(b"ELF", b"elf") + b" ")
    assert compiles()
    assert not compiles()

    monkeypatch.setattr(processor, "FEATURES", "+neon")
    assert compiles()


def test_without_a_folder_to_write_to_it_compiles_and_says_so(load_kernel, capsys):
    Path("kernels").write_text("a file in the folder's place")
    _, backward, *_ = load_kernel()
    assert backward.signatures
    assert "Set NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_two_processes_that_share_a_new_cache_compile_once():
    Path("quick_kernel.py").write_text(QUICK_KERNEL)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": "kernels"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    both = [
        subprocess.Popen([sys.executable, "quick_kernel.py"], env=environment, text=True, **pipes) for _ in range(2)
    ]
    assert [process.stdout.readline() for process in both] == ["ready\n"] * 2
    for process in both:
        print(file=process.stdin, flush=True)
    output = "".join(process.communicate()[0] for process in both)
    assert [process.returncode for process in both] == [0, 0], output
    assert output.count("Compiling") == 1
