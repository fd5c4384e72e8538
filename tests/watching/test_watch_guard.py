"""Neither a trial nor a script that a limit has stopped changes the user's files."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import PROGRAM

from stocklstm.watching.inside.save_guard import EndingGuard, RefusedChange, TrialGuard

POSIX = pytest.mark.skipif(os.name != "posix", reason="it needs links, descriptors of folders or a shell")
BEST = "saved/best.pt"
NAMES = {"os": os, "shutil": shutil, "subprocess": subprocess, "tempfile": tempfile, "Path": Path}
NAMES |= {"np": np, "pd": pd, "torch": torch, "BEST": BEST, "early_save": torch.save}
NAMES |= {"table": pd.DataFrame({"a": [1]})}
# It has no optimizer, whose first use would import much.
TRAIN = """
for x in loader:
    net(x).sum().backward()
    net.bias.data -= 0.1
"""


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path("saved").rglob("*")}


@pytest.fixture(autouse=True)
def saved():
    Path("saved/empty").mkdir(parents=True)
    Path(BEST).write_text("a week of training")
    Path("saved/train.log").write_text("old")
    Path("saved/DONE").touch()
    Path("saved/data.lock").touch()
    Path("journal").touch()
    return contents()


@pytest.fixture(params=["trial", "ending"])
def guard(request):
    guard = TrialGuard("journal") if request.param == "trial" else EndingGuard()
    guard.install()
    if request.param == "ending":
        guard.arm()
    yield guard
    guard.remove()


@pytest.mark.parametrize(
    "code",
    [
        "open('saved/new.log', 'w').close(); shutil.rmtree('saved')",
        "shutil.rmtree('saved', ignore_errors=True)",
        "os.makedirs('saved', exist_ok=True); os.rename('saved', 'older')",
        "os.mkdir('new'); shutil.rmtree('new/../saved')",
        "os.mkdir('new'); shutil.move(BEST, 'new')",
        "shutil.copy('journal', BEST)",
        "os.mkdir('new'); Path('new/best.pt').touch(); shutil.copytree('new', 'saved', dirs_exist_ok=True)",
        "Path('new').touch(); Path('new').replace(BEST)",
        "os.utime(BEST); Path(BEST).unlink()",
        "os.remove('saved/DONE')",
        "os.rmdir('saved/empty')",
        "os.truncate(BEST, 0)",
        "os.open(BEST.encode(), os.O_RDONLY | os.O_TRUNC)",
        "Path(BEST).write_bytes(b'new')",
        "open(BEST, 'r+b')",
        "open(BEST, 'ab')",
        "open('saved/train.log', 'w+')",
        "torch.save({}, f=Path(BEST))",
        "early_save({}, BEST)",
        "np.ones(1).tofile(BEST)",
        "np.memmap(BEST, mode='w+', shape=1)",
        "table.to_pickle(BEST)",
        "table.to_parquet(BEST)",
        "table.to_feather(BEST)",
        "import pyarrow, pyarrow.parquet as pq; pq.write_table(pyarrow.table({'a': [1]}), BEST)",
        "os.system('echo start && rm -r saved')",
        "subprocess.run(['mv', BEST, 'older.pt'])",
        "subprocess.run('echo new > saved/best.pt', shell=True)",
        pytest.param("os.symlink(BEST, 'link'); open('link', 'wb')", marks=POSIX),
        pytest.param("os.mkdir('new'); os.symlink('../saved', 'new/link'); os.remove('new/link/best.pt')", marks=POSIX),
        pytest.param("os.link(BEST, 'link'); open('link', 'wb')", marks=POSIX),
        pytest.param("os.remove('best.pt', dir_fd=os.open('saved', os.O_RDONLY))", marks=POSIX),
    ],
)
def test_each_way_to_lose_a_file_is_refused(saved, guard, code):
    with pytest.raises((RefusedChange, shutil.Error), match="may not"):
        exec(code, NAMES.copy())
    assert saved.items() <= contents().items()


@pytest.mark.parametrize(
    "code",
    [
        "Path(BEST).read_bytes(); shutil.copy(BEST, 'copy'); os.remove('copy')",
        "np.save('saved/x.npy', 1); np.save('saved/x.npy', 2); os.replace('saved/x.npy', 'y'); os.remove('y')",
        "torch.save({}, 'saved/new.pt'); os.remove('saved/new.pt')",
        "table.to_parquet('t'); table.to_parquet('t'); pd.read_parquet('t')",
        "folder = tempfile.mkdtemp(); Path(folder, 'saved').mkdir(); shutil.rmtree(folder)",
        "tempfile.TemporaryFile().close(); open(os.devnull, 'wb').close()",
        "open('saved/data.lock', 'wb').close()",
        pytest.param("os.symlink(BEST, 'link'); os.remove('link')", marks=POSIX),
        pytest.param("subprocess.run('echo cp rm > /dev/null 2>&1', shell=True, check=True)", marks=POSIX),
    ],
)
def test_the_scripts_own_files_are_free(saved, guard, code):
    exec(code, NAMES.copy())
    assert contents() == saved


def test_a_later_trial_may_replace_what_an_earlier_one_made_but_not_what_another_run_did():
    first = TrialGuard("journal")
    first.install()
    np.save("saved/cache.npy", 1)
    first.remove()
    np.save("saved/other.npy", 1)
    TrialGuard("journal").install()
    np.save("saved/cache.npy", 2)
    with pytest.raises(RefusedChange):
        np.save("saved/other.npy", 2)
    assert (np.load("saved/cache.npy"), np.load("saved/other.npy")) == (2, 1)


def test_a_stopped_script_keeps_its_own_best_model_and_may_add_to_a_log():
    guard = EndingGuard()
    guard.install()
    torch.save(1, "own.pt")
    guard.arm()
    with pytest.raises(RefusedChange):
        torch.save(2, "own.pt")
    with Path("saved/train.log").open("a") as log:
        log.write(" and new")
    assert (torch.load("own.pt"), Path("saved/train.log").read_text()) == (1, "old and new")


def test_a_saver_in_a_package_is_guarded_once_it_is_imported(monkeypatch):
    Path("safetensors").mkdir()
    Path("safetensors/__init__.py").touch()
    Path("safetensors/torch.py").write_text("import torch\ndef save_file(tensors, filename): return 'saved'")
    monkeypatch.syspath_prepend(Path.cwd())
    for name in ("safetensors", "safetensors.torch"):  # so that they are forgotten afterwards
        monkeypatch.setitem(sys.modules, name, None)
        monkeypatch.delitem(sys.modules, name)
    steps = []
    TrialGuard("journal", has_trained=lambda: bool(steps)).install()

    from safetensors.torch import save_file

    assert save_file({}, "new") == "saved"
    with pytest.raises(RefusedChange, match="write over"):
        save_file({}, filename=BEST)
    steps.append(1)
    with pytest.raises(RefusedChange, match="save new"):
        save_file({}, "new")


def test_a_trials_spawned_process_is_guarded_while_it_imports_the_script(saved):
    Path("a.py").write_text(
        "import multiprocessing, os\n"
        "if __name__ != '__main__':\n"
        "    open('saved/train.log', 'w').close()\n"
        "else:\n"
        "    from stocklstm.watching.inside.save_guard import TrialGuard\n"
        "    TrialGuard('journal').install()\n"
        f"    worker = multiprocessing.get_context('spawn').Process(target=os.remove, args=[{BEST!r}])\n"
        "    worker.start()\n"
    )
    done = subprocess.run([sys.executable, "a.py"], capture_output=True, text=True)
    assert f"a trial may not remove {BEST}" in done.stderr
    assert contents() == saved


def test_a_trial_ends_before_it_clears_a_folder_and_says_so(saved, command):
    Path("a.py").write_text("import shutil\nopen('saved/new.log', 'w').close()\nshutil.rmtree('saved')")
    text = command("watch", "--try", "a.py", status=2)
    assert "about to remove saved" in text
    assert saved.items() <= contents().items()


def test_no_last_words_of_a_stopped_script_save_over_a_model(saved):
    Path("a.py").write_text(
        "import atexit, builtins, signal, torch\n"
        f"save = lambda *_, save=torch.save: save(1, {BEST!r})\n"
        "class Saves:\n"
        f"    def __del__(self, open=open): open({BEST!r}, 'wb')\n"
        "builtins.kept = Saves()\n"
        "signal.signal(signal.SIGTERM, save)\n"
        "atexit.register(print, 'the last handler ran')\n"
        "atexit.register(save)\n"
        "atexit.register(signal.raise_signal, signal.SIGTERM)\n"
        "net, loader = torch.nn.Linear(1, 1), torch.ones(9, 1)\n" + TRAIN
    )
    done = subprocess.run([*PROGRAM, "watch", "--steps=3", "--output=out", "a.py"], capture_output=True, text=True)
    assert contents() == saved
    assert done.stderr.count(f"does not let it write over {BEST}") == 3
    assert (done.returncode, "Traceback" in done.stderr, "the last handler ran" in done.stdout) == (0, False, True)
    assert '"steps": 3' in Path("out/summary.json").read_text()


def test_a_script_that_ends_before_its_limit_is_not_guarded(command):
    Path("a.py").write_text("import torch\nnet, loader = torch.nn.Linear(1, 1), torch.ones(4, 1)" + TRAIN)
    command("watch", "--steps=9", "a.py")
    torch.save(1, BEST)
    assert torch.load(BEST) == 1
