import itertools
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TINY

import stocklstm
from stocklstm import UserError
from stocklstm.common import file_sets, storage


@pytest.fixture
def held_open(monkeypatch):
    """Names of files that, as on Windows, cannot be replaced, each with the number of times that it is refused."""
    held, replace = {}, Path.replace

    def refusing(path, target):
        if target.exists() and held.get(target.name, 0) > 0:
            held[target.name] -= 1
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(storage, "_PAUSES_SECONDS", (0, 0, 0))
    return held


def test_a_run_goes_on_while_excel_holds_its_metrics_and_a_scanner_its_checkpoint(small_file, held_open, capsys):
    held_open |= {"metrics.csv": 999, "last.ckpt": 2}
    options = TINY | {"data.path": small_file, "trainer.max_epochs": 3, "ckpt_path": "last"}
    run = stocklstm.fit(None, options)
    assert capsys.readouterr().err.count("is open in another program") == 1
    assert len(run.metrics) == 3 and len((run.folder / "metrics.csv").read_text().splitlines()) == 2
    held_open.clear()
    assert len(stocklstm.fit(None, options | {"trainer.max_epochs": 4}).metrics) == 4
    assert not (run.folder / "metrics.new.csv").exists()


def test_any_other_file_that_stays_open_is_named(held_open):
    storage.write_text(Path("report.html"), "old")
    held_open["report.html"] = 999
    with pytest.raises(UserError, match=r"report.html: cannot replace it. Close it"):
        storage.write_text(Path("report.html"), "new")
    assert Path("report.html").read_text() == "old"


def test_on_macos_a_write_is_flushed_past_the_drives_cache(monkeypatch):
    calls = []
    monkeypatch.setattr(storage, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, what: calls.append(what)))
    storage.write_text(Path("file"), "text")
    assert calls[0] == 51 and len(calls) == (1 if sys.platform == "win32" else 2)  # the file, then its folder


def test_two_writers_of_one_path_each_publish_a_whole_file():
    path = Path("scores.csv")
    with storage.atomic_file(path) as first:
        first.write(b"the first's start, ")
        first.flush()
        storage.write_text(path, "the second's")
        assert path.read_text() == "the second's"
        first.write(b"and end")
    assert path.read_text() == "the first's start, and end"
    assert list(Path().iterdir()) == [path]


def test_a_write_removes_only_the_partial_files_that_nobody_writes(monkeypatch):
    def left_by(machine, process):
        with monkeypatch.context() as patch:
            patch.setattr(storage.platform, "node", lambda: machine)
            patch.setattr(os, "getpid", lambda: process)
            path = storage.partial_file(Path("other.csv"))
        path.touch()
        return path

    here, nobody = storage.platform.node(), 999_999_999
    left_by(here, nobody)
    os.utime(left_by("another machine", 1), (0, 0))
    kept = {left_by(here, os.getpid()), left_by("another machine", nobody), Path(".stocklstm-mine.partial")}
    Path(".stocklstm-mine.partial").touch()
    storage.write_text(Path("file"), "text")
    assert set(Path().iterdir()) == {*kept, Path("file")}


OLD = {"index": b"old", "tables/both.csv": b"old", "tables/gone.csv": b"old", "page": b"old"}
NEW = {"index": b"new", "tables/both.csv": b"new", "tables/added.csv": b"new", "page": b"new"}
needs_links = pytest.mark.skipif(os.name != "posix", reason="Windows has no links to turn")


def publish(folder, files):
    with file_sets.folder_to_itself(folder):
        file_sets.replace_together(folder, files, [name for name in OLD | NEW if name not in files])


def seen_in(folder):
    return {name: (folder / name).read_bytes() for name in OLD | NEW if (folder / name).exists()}


def entries_of(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


@pytest.fixture(params=[pytest.param(True, marks=needs_links), False])
def has_links(request, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    if not request.param:
        monkeypatch.setattr(Path, "symlink_to", refuse)
    return request.param


class Killed(BaseException):
    pass


def test_a_set_of_files_is_old_or_new_wherever_its_writer_is_killed(monkeypatch, has_links):
    """From the kill on, no call changes the disk, so no clean-up helps."""
    calls_left = 0

    def mortal(function):
        def call(*args, **options):
            nonlocal calls_left
            calls_left -= 1
            if calls_left < 0:
                raise Killed
            return function(*args, **options)

        return call

    monkeypatch.setattr(storage, "_sync", lambda _: None)
    outcomes = []
    for calls in itertools.count():
        folder = Path(f"out{calls}")
        publish(folder, OLD)
        (folder / "tables/mine.csv").touch()
        calls_left = calls
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "link", "symlink", "mkdir", "rmdir"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            try:
                publish(folder, NEW)
                break
            except Killed:
                outcomes.append(seen_in(folder))
        with monkeypatch.context() as patch:
            patch.setattr("psutil.pid_exists", lambda _: False)
            publish(folder, NEW)
        assert seen_in(folder) == NEW
        assert entries_of(folder) == {*NEW, "tables", "tables/mine.csv"}
        assert not any(path.is_symlink() for path in folder.rglob("*"))
    assert OLD in outcomes and NEW in outcomes
    for seen in outcomes:
        assert len(set(seen.values())) <= 1
        assert seen in (OLD, NEW) or (not has_links and "page" not in seen)


def test_two_sets_for_one_folder_take_turns(has_links):
    folder = Path("out")
    second = threading.Thread(target=publish, args=(folder, NEW))
    with file_sets.folder_to_itself(folder):
        second.start()
        second.join(0.1)  # time to go wrong in
        file_sets.replace_together(folder, OLD, [])
        assert seen_in(folder) == OLD
    second.join()
    assert seen_in(folder) == NEW
    assert entries_of(folder) == {*NEW, "tables"}


def test_an_open_file_keeps_the_old_set_whole_and_an_open_table_gets_a_stand_in(monkeypatch):
    folder, replace, held = Path("out"), Path.replace, {"index"}

    def refusing(path, target):
        if {path.name, target.name} & held:
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    publish(folder, OLD)
    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(storage, "_PAUSES_SECONDS", (0,))
    with pytest.raises(UserError, match="index: cannot replace it"):
        publish(folder, NEW)
    assert seen_in(folder) == OLD
    assert entries_of(folder) == {*OLD, "tables"}

    held = {"both.csv"}
    publish(folder, NEW)
    assert seen_in(folder) == NEW | {"tables/both.csv": b"old"}
    assert (folder / "tables/both.new.csv").read_bytes() == b"new"
