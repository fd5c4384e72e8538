"""`watch` in another process: under the user's own Python, and in the trials of --try."""

import ast
import json
import os
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from stocklstm.watching import try_changes as trials
from stocklstm.watching.inside.recording import Limit
from stocklstm.watching.inside.script import Program
from stocklstm.watching.other_process import watch_in

# It has no optimizer, whose first use would import much.
SCRIPT = f"""import sys, time, torch
sys.path.append({str(ROOT / "tests")!r}); import fake_clock; fake_clock.install()
open("train.log", "w").write("new")
net = torch.nn.Linear(1, 1)
loader = torch.utils.data.DataLoader(torch.ones(200, 1), 2)
try:
    for x in loader:
        time.sleep(0.02)
        net(x).sum().backward()
        net.bias.data -= 0.1
    torch.save(net.state_dict(), "best.pt")
finally:
    open("last.pt", "wb").write(b"new")
"""


def imports_of(path):
    """Those outside `if TYPE_CHECKING` and `try`."""
    waiting = [ast.parse(path.read_text("utf-8"), feature_version=(3, 9))]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            waiting += [] if isinstance(node, ast.Try) else ast.iter_child_nodes(node)


def test_what_runs_in_their_python_needs_only_3_9_and_torch():
    files = list((ROOT / "stocklstm/watching/inside").glob("*.py"))
    packages = set()
    for path in files:  # it grows
        names = set(imports_of(path))
        packages |= {name.partition(".")[0] for name in names}
        modules = (ROOT / f"{name.replace('.', '/')}.py" for name in names)
        files += [module for module in modules if module.exists() and module not in files]
        # Python 3.9 cannot evaluate an annotation such as `int | None`.
        assert "__future__" in names or "| None" not in path.read_text("utf-8"), path
    assert ROOT / "stocklstm/timing/ledger.py" in files
    assert packages - sys.stdlib_module_names == {"stocklstm", "torch"}


def test_another_python_gives_the_same_summary_and_loads_none_of_our_packages(command):
    Path("a.py").write_text(SCRIPT + "    open('loaded', 'w').write(str({'psutil', 'pandas'} & set(sys.modules)))")
    command("watch", "--python", sys.executable, "--steps=5", "--output=out", "a.py")
    summary = json.loads(Path("out/summary.json").read_text())
    assert (summary["steps"], summary["samples"], summary["hot_lines"][0]["line"]) == (5, 10, 8)
    assert Path("loaded").read_text() == "set()"
    assert "which is no program" in command("watch", "--python=nowhere", "a.py", status=2)


def test_a_trial_measures_its_change_and_leaves_the_users_files_alone(command, monkeypatch):
    outcomes = {}

    def watch_each_change_once(python, program, limit, terms, output=None):
        """The first run serves as the unchanged one too, which saves a process."""
        change = str(terms["change"])
        if change not in outcomes:
            outcomes[change] = watch_in(python, program, limit, terms, output)
        return outcomes[change]

    monkeypatch.setattr(trials, "watch_in", watch_each_change_once)
    monkeypatch.setattr("stocklstm.cli.watch.changes_to_try", lambda _: [{"batch_size": 20}])
    Path("a.py").write_text(SCRIPT)
    files = [Path(name) for name in ("train.log", "best.pt", "last.pt")]
    for file in files:
        file.write_text("old")
        os.utime(file, (0, 0))

    # The larger batch reaches torch.save after ten steps, and the plain run is stopped by the limit.
    text = command("watch", "--try", "--steps=15", "--output=out", "a.py")

    (row,) = json.loads(Path("out/summary.json").read_text())["trials"]
    assert (row["change"], row["edit"], row["alters_learning"]) == ("batch_size=20", "a.py:5", True)
    assert row["speedup"] == pytest.approx(10, rel=0.1)
    assert "several times" in text
    assert [file.read_text() for file in files] == ["old"] * 3


def test_the_rounds_are_interleaved_and_a_failure_is_told(monkeypatch):
    turns = []

    def take_turn(python, program, limit, terms, output):
        change = terms["change"]
        turns.append(change)
        if change.get("num_workers"):
            output.write(b"Traceback\nTypeError: cannot pickle\n")
            return 1, None
        timing = {"steps": 9, "samples_per_second": 100 * change.get("threads", 1) ** 0.5}
        return 0, {"timing": timing, "settings": change}

    monkeypatch.setattr(trials, "watch_in", take_turn)
    threads, workers = {"threads": 4}, {"num_workers": 2}
    rows = trials.Trials("python", Program("a.py"), Limit()).run({"epoch": None}, [threads, workers])
    assert turns == [threads, {}, workers, {}, threads, threads, {}]
    assert [row["speedup"] for row in rows] == [2, None]
    assert "cannot pickle" in trials.trials_text(rows)
