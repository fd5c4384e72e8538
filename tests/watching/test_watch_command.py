"""`stocklstm watch` on whole scripts. Each of those in scripts/ has one slow line, marked as planted."""

import json
import multiprocessing
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import PROGRAM, ROOT, TINY
from lightning import Trainer

import stocklstm
from stocklstm.watching.inside.script import Program, run_program

SCRIPTS = Path(__file__).parent / "scripts"
FORKS = pytest.mark.skipif(multiprocessing.get_start_method() != "fork", reason="the start would outweigh the work")
# Six lines that make five steps, and swallow any Exception.
LOOP = """import sys, torch
net = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(5):
    try: net(torch.ones(2, 1)).sum().backward(); optimizer.step()
    except Exception: pass
"""


def watched(command, *words, output="out", status=0):
    text = command("watch", "--output", output, *words, status=status)
    return json.loads(Path(output, "summary.json").read_text()), text


def planted_line(script):
    lines = script.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if "# planted" in line)


@pytest.mark.parametrize(
    ("script", "bound_by", "samples", "advice"),
    [
        ("walk.py 0", "input", 160, "num_workers"),
        pytest.param("walk.py 1", "input", 160, "persistent_workers", marks=FORKS),
        ("by_hand.py", "input", 400, "one index"),
        ("two_optimizers.py", "checkpoint", 100, "torch.save"),
        ("validates.py", "validation", 80, "no_grad"),
        ("with_lightning.py", "compute", 120, "smaller"),
        ("afterwards.py", "overhead", 140, "outside the model"),
    ],
)
def test_the_planted_cause_and_its_line_are_named(command, script, bound_by, samples, advice):
    name, *args = script.split()
    torch.optim.SGD([torch.zeros(1)], 0.1)  # its first use imports much

    summary, text = watched(command, SCRIPTS / name, *args)

    planted = planted_line(SCRIPTS / name)
    verdict = summary["verdict"]
    hottest = summary["hot_lines"][0]
    assert (verdict["bound_by"], summary["steps"], summary["samples"]) == (bound_by, 20, samples)
    assert (hottest["file"], hottest["line"]) == (str(SCRIPTS / name), planted)
    assert f"{name}:{planted}" in verdict["evidence"]
    assert advice in verdict["advice"]
    assert ("calls .item() on each step" in text) == (name == "walk.py")
    assert summary["precision"] == ("bf16-mixed" if name == "by_hand.py" else "32-true")


def test_a_script_gets_the_same_bits_and_no_lightning(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["walk.py", "0"])
    runpy.run_path(str(SCRIPTS / "walk.py"), run_name="__main__")
    _, bits, _ = capsys.readouterr().out.split()
    timed = subprocess.check_output([*PROGRAM, "watch", SCRIPTS / "walk.py", "0"], text=True)
    assert timed.startswith(f"result {bits} False\n")  # the last word says whether Lightning is loaded
    assert Path("runs/watch-walk/version_0").is_dir()


def test_neither_torch_nor_numpy_is_imported_before_the_script_does_so():
    # `os._exit` spares the test the import of torch, which the summary would need.
    Path("a.py").write_text("import os, sys; print({'torch', 'numpy'} & set(sys.modules), flush=True); os._exit(0)")
    assert subprocess.check_output([*PROGRAM, "watch", "a.py"], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("net(torch.ones(3))", 1, "RuntimeError"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
        ("print(sys.argv); sys.exit(7)", 7, "['a.py', '--steps', '-h']"),
    ],
)
def test_the_table_survives_any_ending(command, ending, status, said):
    Path("a.py").write_text(LOOP + ending)
    summary, text = watched(command, "a.py", "--steps", "-h", status=status)
    assert summary["steps"] == 5
    assert "Bound by" in text
    assert said in text
    # A traceback shows the script's line, and none of ours.
    assert ('a.py", line 7' in text) == (status != 7)
    assert "stocklstm/watching" not in text

    summary, _ = watched(command, "--steps=3", "a.py")
    assert summary["steps"] == 3


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("pass", 0, ""),
        ("sys.exit()", 0, ""),
        ("sys.exit(7)", 7, ""),
        ("sys.exit('no data')", 1, "no data\n"),
    ],
)
def test_a_script_runs_as_the_main_program_and_leaves_nothing_behind(capsys, ending, status, said):
    Path("project").mkdir()
    Path("project/a.py").write_text(
        "import io, sys\n"
        "print(__name__, sys.modules['__main__'].__file__, sys.path[0], sys.argv)\n"
        "sys.stdout = io.StringIO()\n"
        f"{ending}\n"
    )
    before = (sys.argv, sys.path.copy(), sys.modules["__main__"], sys.stdout)

    assert run_program(Program("./project/a.py", ["-x"]), stocklstm.watch(report=False)) == status

    assert (sys.argv, sys.path, sys.modules["__main__"], sys.stdout) == before
    printed = capsys.readouterr()
    path = Path("project/a.py").absolute()
    assert printed.out == f"__main__ {path} {path.resolve().parent} ['./project/a.py', '-x']\n"
    assert printed.err == said


def test_the_traceback_of_a_script_has_only_its_own_frames(capsys):
    Path("a.py").write_text("def fail():\n    1 / 0\nfail()\n")
    assert run_program(Program("a.py"), stocklstm.watch(report=False)) == 1
    frames = [line.strip() for line in capsys.readouterr().err.splitlines() if line.startswith("  File")]
    path = Path("a.py").absolute()
    assert frames == [f'File "{path}", line 3, in <module>', f'File "{path}", line 2, in fail']


def test_a_script_gets_a_double_dash_as_python_would_give_it(command):
    Path("a.py").write_text("import sys; print(sys.argv)")
    assert "['a.py', '--', 'x']" in command("watch", "a.py", "--", "x")


def test_a_script_that_never_trains_is_told_so(command):
    Path("a.py").write_text("print('hello')")
    _, text = watched(command, "a.py")
    assert "never trained" in text
    assert "no training step" in command("compare", "out", "out", status=2)
    assert "no such script" in command("watch", "python", "a.py", status=2)


def test_compare_takes_watched_scripts_and_a_step_timers_summary(command, monkeypatch):
    watched(command, SCRIPTS / "walk.py", "0", output="slow")
    Path("quick.py").write_text((SCRIPTS / "walk.py").read_text().replace("0.002", "0"))
    watched(command, "quick.py", "0", output="quick")
    assert f"costliest line in input is walk.py:{planted_line(SCRIPTS / 'walk.py')}" in command(
        "compare", "slow", "quick"
    )

    timer = stocklstm.StepTimer()
    monkeypatch.setattr("lightning.Trainer", lambda **_: Trainer(max_steps=4, accelerator="cpu", callbacks=[timer]))
    exec((SCRIPTS / "with_lightning.py").read_text(), {})
    Path("bare.json").write_text(json.dumps(timer.summary()))
    assert "gap is in forward" in command("compare", "lightning_logs/version_0", "quick", "bare.json")


def test_the_example_script_runs_and_its_weights_import(command, small_file):
    summary, _ = watched(command, ROOT / "examples/plain_script.py", small_file)
    assert summary["steps"] == 2
    assert "3 x 72 on 36 features" in command("import", "weights.pth", "--config=original", f"--data.path={small_file}")


def test_compare_names_the_kernel_when_a_script_is_slower_than_a_run(command, small_file):
    script, _ = watched(command, SCRIPTS / "with_lightning.py")
    run = stocklstm.fit(None, TINY | {"data.path": small_file, "trainer.max_epochs": 1}).summary
    shared = {key: script[key] for key in ("precision", "device", "device_name", "machine")}
    Path("run.json").write_text(
        json.dumps(run | shared | {"kernel": "fused", "settings": {}, "samples_per_second": 1e9})
    )
    assert "Likely cause: kernel (torch against fused)" in " ".join(command("compare", "out", "run.json").split())
