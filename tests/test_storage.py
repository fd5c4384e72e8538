import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TINY

import stocklstm
from stocklstm import UserError, storage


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
