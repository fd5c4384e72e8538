"""The folder that keeps the compiled kernel."""

from pathlib import Path

import pytest

from stocklstm.model.networks.fused import compiling, target


@pytest.fixture
def load_kernel(monkeypatch):
    """The real cache, as a new process would use it, around functions that compile at once."""

    def forward(problem, tiles, taken, a, b, c, d, e, f):
        return

    def backward(problem, tiles, a, b, c, d, e, f, g):
        return

    monkeypatch.setattr(compiling.forward, "forward", forward)
    monkeypatch.setattr(compiling.backward, "backward", backward)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "kernels")
    return compiling.compiled.__wrapped__


def test_the_cache_is_reused_mended_and_kept_apart_for_each_processor(load_kernel, capsys, monkeypatch):
    def compiles():
        has_compiled = not load_kernel().forward.stats.cache_hits
        has_said_so = "Compiling the fused LSTM kernel" in capsys.readouterr().err
        assert has_said_so == has_compiled
        return has_compiled

    assert compiles()
    assert not compiles()

    for file in Path("kernels").rglob("*.nbc"):
        file.write_bytes(file.read_bytes().replace(b"ELF", b"elf") + b" ")
    assert compiles()
    assert not compiles()

    monkeypatch.setattr(target, "FEATURES", "+neon")
    assert compiles()


def test_without_a_folder_to_write_to_it_compiles_and_says_so(load_kernel, capsys):
    Path("kernels").write_text("a file in the folder's place")
    assert load_kernel().backward.signatures
    assert "Set NUMBA_CACHE_DIR" in capsys.readouterr().err
