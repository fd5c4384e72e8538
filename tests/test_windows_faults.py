"""Faults that appear on Windows, shown on any system. scripts/wine_check.sh runs all tests on its real builds."""

import os
import runpy
import site
import subprocess
import sys
import time
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT, feature_frame, saved

from stocklstm import UserError
from stocklstm.common import console
from stocklstm.common.storage import flush_to_disk
from stocklstm.config.commands import JobOptions
from stocklstm.config.value_types import as_argument, load_words
from stocklstm.ingest.read.binary_formats import _as_numbers_or_text
from stocklstm.studies.jobs import results_of

SAVES_WHEN_STOPPED = """
import os, pathlib, signal, time

def save(*_):
    pathlib.Path("saved").touch()
    os._exit(0)

signal.signal(signal.SIGTERM, save)
pathlib.Path("training").touch()
for _ in range(6000):
    time.sleep(0.01)
"""


def test_a_studys_worker_saves_though_terminate_would_kill_it(monkeypatch):
    monkeypatch.setattr(BaseProcess, "terminate", BaseProcess.kill)

    def tasks():
        yield partial(exec, SAVES_WHEN_STOPPED, {})
        deadline = time.monotonic() + 120
        while not Path("training").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        raise UserError("the study ends")

    with pytest.raises(UserError, match="the study ends"):
        list(results_of(tasks(), JobOptions(jobs=2), Path()))
    assert Path("saved").exists()


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"--data.path=C:\Zoë\crsp.csv", r"--data.path=C:\Zoë\crsp.csv"),
        (r"R&D\a.csv", r'"R&D\a.csv"'),
        ("--seeds=[0,1]", '"--seeds=[0,1]"'),
        ("my runs\\", r'"my runs\\"'),
        (r"a\"b", r'"a\\\"b"'),
        ("", '""'),
    ],
)
def test_what_a_windows_shell_would_act_on_is_quoted(monkeypatch, word, quoted):
    monkeypatch.setattr(console, "IS_WINDOWS", True)
    assert console.command_line("fit", word) == f"fit {quoted}"


def test_a_list_is_written_without_double_quotes_and_reads_back(monkeypatch):
    monkeypatch.setattr(console, "IS_WINDOWS", True)
    value = [{"path": "C:\\new\\O'Neil, ë.csv", "date_format": "%m/%d/%Y", "id_column": "null"}]
    assert '"' not in as_argument(value)
    assert load_words(as_argument(value)) == value
    assert load_words(as_argument(["a\tb"])) == ["a\tb"]


def test_a_clone_with_an_accent_is_found_in_any_code_page(monkeypatch):
    installer = runpy.run_path(str(ROOT / "scripts/install.py"))
    clone = Path("Ágnes O'Neil").absolute()
    path_file = Path("_editable_impl_stocklstm.pth")
    path_file.write_text(str(clone), encoding="utf-8")
    monkeypatch.setattr(sys, "path", sys.path.copy())

    installer["escape_path_files"](Path(), clone)

    site.addsitedir(os.curdir)
    assert path_file.read_bytes().isascii()
    assert sys.path[-1] == str(clone)


@pytest.mark.parametrize(
    ("zone", "winter", "summer"),
    [
        ("UTC", "2020-01-02 03:00:00Z", "2020-07-02 03:00:00Z"),
        ("America/New_York", "2020-01-01 22:00:00-0500", "2020-07-01 23:00:00-0400"),
        ("+0530", "2020-01-02 08:30:00+0530", "2020-07-02 08:30:00+0530"),
        ("+05:30", "2020-01-02 08:30:00+0530", "2020-07-02 08:30:00+0530"),
    ],
)
def test_a_time_with_a_zone_is_spelled_as_arrow_would(zone, winter, summer):
    moments = pd.to_datetime(["2020-01-02 03:00", None, "2020-07-02 03:00"])
    column = pa.array(moments).cast(pa.timestamp("us", zone))
    assert _as_numbers_or_text(column).to_pylist() == [winter, None, summer]


def test_a_spawned_conversion_can_print_a_name_that_the_code_page_lacks():
    saved(feature_frame(), "株価.csv")
    script = """
from stocklstm.config.options import DataOptions
from stocklstm.data import converting_ahead as ahead

ahead._START_METHOD = "spawn"
with ahead.converting_ahead(DataOptions(path="\\u682a\\u4fa1.csv", split="none")) as wait:
    wait()
"""
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, stderr=subprocess.STDOUT)
    assert b"Converted in" in output
    assert b"Traceback" not in output


@pytest.mark.parametrize("name", ["what?", "a:b", "end.", "NUL", "com1.old"])
@pytest.mark.parametrize("action", ["fit", "walk-forward"])
def test_a_name_that_windows_forbids_is_refused(monkeypatch, command, small_file, action, name):
    monkeypatch.setattr(console, "IS_WINDOWS", True)
    assert "Windows allows for no folder" in command(action, f"--data.path={small_file}", f"--name={name}", status=2)
    assert not Path("runs").exists()


@pytest.mark.parametrize("path", [r"C:\Users\me\p.csv", r"data\new.csv", r"data\prices.csv"])
def test_backslashes_in_double_quotes_get_their_own_advice(command, path):
    saved(f'data:\n  path: "{path}"\n', "mine.yaml")
    assert "in single quotes" in command("prepare", "--config=mine.yaml", status=2)


@pytest.mark.skipif(os.name == "nt", reason="there, the path is a usual one")
def test_a_path_from_windows_is_told_as_it_was_stored(command):
    message = command("fit", r"--data.path=D:\crsp\p.csv", status=2)
    assert r"error: D:\crsp\p.csv: no such file, since that is a path on Windows" in message


def test_flushing_keeps_a_last_byte_that_windows_takes_for_the_end_of_a_text():
    events = saved(b"a checksum may end in \x1a", "events")
    flush_to_disk(events)
    assert events.read_bytes().endswith(b"\x1a")
