"""What needs no model loads no torch, and `fit` converts its file while torch loads."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, feature_frame, finish, saved, start, words

import stocklstm
from stocklstm.config.options import DataOptions
from stocklstm.data import converting_ahead as ahead
from stocklstm.data.cache import cached_table


def test_commands_without_a_model_import_no_torch(small_file):
    run = stocklstm.fit(None, TINY | {"data.path": small_file})
    commands = [
        ["sample", "prices.csv", "--layout=ciz", "--stocks=8", "--days=300"],
        ["prepare", "--config=v100", "--data.path=prices.csv"],
        ["prepare", "--config=cpu", "--data.path=prices.csv", "--data.target=rank", "--data.scaling=rank", "--json"],
        ["features", "--config=rank", "--data.path=prices.csv"],
        ["compare", str(run.folder), str(run.folder)],
    ]
    code = f"""
import sys
from stocklstm import Run, cli

assert [cli.run(words) for words in {commands}] == [0] * {len(commands)}
assert Run({str(run.folder)!r}).summary["steps"]
assert not {{"torch", "lightning"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_bad_file_is_read_once_and_its_error_is_the_commands():
    frame = feature_frame().astype({"x": object})
    frame.loc[150, "x"] = "oops"
    output = finish(start("fit", *words(TINY), f"--data.path={saved(frame)}"), status=2)
    assert output.count("Converting") == output.count("'oops' is not a number") == 1
    assert not list(Path("stocklstm_cache").glob("*.partial"))


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in reaches only a forked process")
def test_the_conversion_ends_when_fit_is_killed(small_file):
    code = f"""
import os, time
from stocklstm import cli
from stocklstm.data import cache

def endless_conversion(*_):
    os.kill(os.getppid(), 9)
    for _ in range(1000):
        time.sleep(0.1)
    print("It went on.")

cache.convert = endless_conversion
cli.run(["fit", "--data.path={small_file}"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == -9
    assert "It went on." not in done.stdout
    assert not list(Path("stocklstm_cache").glob("*.partial"))


def test_a_spawned_process_fills_the_cache_as_on_windows(monkeypatch, small_file):
    monkeypatch.setattr(ahead, "_START_METHOD", "spawn")
    options = DataOptions(path=str(small_file))
    with ahead.converting_ahead(options) as wait:
        wait()
    assert list(cached_table(options).folder.glob("scaler-*.json"))


def test_an_error_meanwhile_ends_the_conversion(monkeypatch, small_file):
    monkeypatch.setattr(ahead, "_START_METHOD", "spawn")
    options = DataOptions(path=str(small_file))
    with pytest.raises(KeyboardInterrupt), ahead.converting_ahead(options):
        raise KeyboardInterrupt
    assert cached_table(options) is None


@pytest.mark.parametrize("has_triton", [False, True])
def test_the_imports_are_collected_at_exit_only_for_tritons_sake(has_triton):
    script = f"""
import atexit, gc, sys

atexit.register(lambda: print(gc.get_freeze_count() > 0))  # it runs last
from stocklstm.cli.subcommands import importing_without_gc

with importing_without_gc():
    import colorsys
if {has_triton}:
    sys.modules["triton"] = sys
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(not has_triton)
