"""What `watch` concludes from scripts with a planted truth: projections, causes, lines and counts."""

import _thread
import json
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import stocklstm
import stocklstm.cli
from stocklstm.timing import cpu_share
from stocklstm.timing.verdict import verdict

FORKS = pytest.mark.skipif(multiprocessing.get_start_method() != "fork", reason="only forked workers are sampled")
TRAIN = """
net = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for x in loader:
    net(x).sum().backward()
    optimizer.step()
"""


class Slow(Dataset):
    def __init__(self, length, seconds):
        self.length = length
        self.seconds = seconds

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(self.seconds(index))
        return torch.ones(1)


def train(net, batches, forward=None):
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for x in batches:
        optimizer.zero_grad()
        (forward or net)(x).sum().backward()
        optimizer.step()


def watched(net, batches, forward=None, **limits):
    with stocklstm.watch(**limits) as timer:
        train(net, batches, forward)
    return timer.summary()


def summary_of(command, *words):
    text = command("watch", "--output=out", *words)
    return json.loads(Path("out/summary.json").read_text()), " ".join(text.split())


# A short run


@pytest.mark.parametrize(("batches", "bound_by"), [(10_000, "input"), (8, "setup")])
def test_the_setup_is_judged_against_the_projected_epoch(monkeypatch, capsys, batches, bound_by):
    monkeypatch.setattr("stocklstm.timing.watching.projection._LEAST_SETUP_SECONDS_IF_CUT_SHORT", 0.1)
    with stocklstm.watch(steps=6) as timer:
        time.sleep(0.8)
        train(nn.Linear(1, 1), DataLoader(Slow(batches, lambda _: 0.02), shuffle=True))
    summary = timer.summary()
    assert summary["verdict"]["bound_by"] == bound_by
    assert summary["projection"]["epoch_seconds"] == pytest.approx(batches * summary["step_seconds"]["mean"])
    assert f"from 6 of its {batches:,} batches" in capsys.readouterr().out


def test_a_cost_that_grows_with_the_index_is_found_without_reaching_it(command):
    Path("a.py").write_text(
        "import time, torch\n"
        "class Walk(torch.utils.data.Dataset):\n"
        "    def __len__(self): return 100_000\n"
        "    def __getitem__(self, index):\n"
        "        time.sleep(index / 1e7)\n"
        "        return torch.ones(1)\n"
        "loader = torch.utils.data.DataLoader(Walk(), 10)\n" + TRAIN
    )
    summary, text = summary_of(command, "--steps=5", "a.py")
    assert summary["verdict"]["bound_by"] == "input"
    assert "a.py:5 in __getitem__" in summary["verdict"]["evidence"]
    assert summary["projection"]["epoch_seconds"] >= 0.9 * 100_000 * 0.005
    assert "rises with its index" in text


@pytest.mark.parametrize("rises", [False, True])
def test_a_rising_wait_is_told(rises):
    summary = watched(nn.Linear(1, 1), DataLoader(Slow(100, lambda index: 0.003 * (index if rises else 7))), steps=14)
    assert ("rises as the epoch goes on" in summary["notes"][0]) == rises
    assert "Later" in summary["notes"][0]


@pytest.mark.skipif(sys.platform == "win32", reason="there, only a step's end is a place to stop")
def test_seconds_end_a_first_batch_that_takes_minutes():
    summary = watched(nn.Linear(1, 1), DataLoader(Slow(9, lambda _: 100)), seconds=0.2)
    assert (summary["steps"], summary["verdict"]["bound_by"]) == (0, "input")
    assert "in __getitem__" in summary["verdict"]["evidence"]


def test_ctrl_c_in_the_first_batch_gives_a_verdict(capsys):
    def seconds(index):
        if index == 20:
            _thread.interrupt_main()
        return 0.01

    with pytest.raises(KeyboardInterrupt):
        watched(nn.Linear(1, 1), DataLoader(Slow(1000, seconds), 1000))
    printed = capsys.readouterr().out
    assert "Bound by   input" in printed
    assert "never trained" not in printed


def test_the_live_line_goes_to_standard_error_in_whole_lines(monkeypatch, capfd):
    monkeypatch.setattr("stocklstm.timing.watching.inside.live_line._LOG_SECONDS", 0.05)
    Path("a.py").write_text("import time\nprint('a', end='', flush=True)\ntime.sleep(0.3)\nprint('b')")
    assert stocklstm.cli.run(["watch", "a.py"]) == 0
    printed = capfd.readouterr()
    assert printed.out.startswith("ab\n")
    assert "watch: 0 s, setting up\n" in printed.err


# Compute


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.05)
        return gradient


class Planted(nn.Module):
    def forward(self, x):
        return SlowBackward.apply(x)


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(2, 64)

    def forward(self, x):
        state = None
        for day in x:
            state = self.cell(day, state)
        return state[0]


class Plain(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.rnn = nn.LSTM(2, 64, batch_first=batch_first)
        self.head = nn.Linear(64, 1)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def test_the_backward_pass_is_charged_to_the_module_that_causes_it():
    summary = watched(nn.Sequential(nn.Linear(1, 1), Planted(), nn.Linear(1, 1)), [torch.ones(2, 1)] * 4)
    costliest = summary["modules"][0]
    assert (costliest["name"], costliest["class"]) == ("1", "Planted")
    assert costliest["backward"] > 0.5
    assert "1 (Planted)" in summary["verdict"]["evidence"]


def test_float64_a_loop_over_cells_and_a_plain_lstm_are_each_named():
    batches = [torch.ones(60, 64, 2)] * 6
    looped = watched(Cells().double(), [x.double() for x in batches])["verdict"]["advice"]
    assert "float64" in looped
    assert "calls cell (LSTMCell) 60 times" in looped
    assert "stocklstm fit" not in looped
    plain = watched(Plain(batch_first=True), batches)["verdict"]["advice"]
    assert "stocklstm fit" in plain
    assert "float64" not in plain


def test_the_cpu_share_is_the_time_run_out_of_the_time_ready(monkeypatch):
    monkeypatch.setattr(cpu_share, "_THREADS", Path("task"))
    for thread in ("1", "2"):
        Path("task", thread).mkdir(parents=True)
        Path("task", thread, "schedstat").write_text("500 900 1\n")
    share = cpu_share.CpuShare()
    assert share.so_far() is None
    Path("task/1/schedstat").write_text("530 950 2\n")
    Path("task/2/schedstat").write_text("513 907 2\n")
    assert share.so_far() == 0.43

    timing = watched(nn.Linear(1, 1), [torch.ones(2, 1)] * 3)
    timing["wall_seconds"]["train"] = 5
    assert "machine is busy: this process got 43%" in verdict(timing | {"cpu_share": 0.43})["advice"]
    assert "busy:" not in verdict(timing | {"cpu_share": 0.95})["advice"]


# The right line and count


class Lists(Dataset):
    row = (0.5,) * 4000

    def __len__(self):
        return 160

    def __getitem__(self, index):
        return self.row


@FORKS
def test_collating_in_a_worker_is_not_blamed_on_the_return_before_it():
    net = nn.Linear(16, 1)
    summary = watched(net, DataLoader(Lists(), 16, num_workers=1), lambda batch: net(batch[0].float()))
    assert "torch's collate.py" in summary["verdict"]["evidence"]
    assert "collating" in summary["verdict"]["advice"]


def test_under_a_framework_the_part_inside_is_named(monkeypatch):
    Path("site-packages/trainer").mkdir(parents=True)
    Path("site-packages/trainer/__init__.py").write_text(
        "import time, torch\n"
        "def score_callback():\n"
        "    time.sleep(0.02)\n"
        "def fit(net):\n"
        "    optimizer = torch.optim.SGD(net.parameters(), 0.1)\n"
        "    for x in torch.utils.data.DataLoader(torch.ones(15, 1)):\n"
        "        net(x).sum().backward()\n"
        "        score_callback()\n"
        "        optimizer.step()\n"
    )
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    import trainer

    with stocklstm.watch() as timer:
        trainer.fit(nn.Linear(1, 1))
    del sys.modules["trainer"]
    assert "trainer's __init__.py:2 in score_callback" in timer.summary()["verdict"]["evidence"]


@pytest.mark.parametrize("in_step", [1, 2, 4])
def test_batches_that_are_all_fetched_before_the_first_is_used_count(in_step):
    net = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    with stocklstm.watch() as timer:
        batches = iter(DataLoader(torch.ones(60, 1), 5))
        for _ in range(12 // in_step):
            for x in [next(batches) for _ in range(in_step)]:
                net(x).sum().backward()
            optimizer.step()
    assert (timer.summary()["steps"], timer.summary()["samples"]) == (12 // in_step, 60)


@pytest.mark.parametrize("has_loader", [False, True])
def test_a_model_that_takes_the_days_first_counts_its_sequences(has_loader):
    windows = torch.ones(10, 14, 2)
    batches = [part.transpose(0, 1) for part in windows.split(4)]
    loader = DataLoader(windows, 4, collate_fn=lambda items: torch.stack(items, dim=1))
    summary = watched(Plain(batch_first=False), loader if has_loader else batches)
    assert summary["samples"] == 10
    assert "guess" not in str(summary["notes"])


def test_a_count_that_nothing_confirms_is_called_a_guess():
    assert "guess" in str(watched(nn.Linear(2, 1), [torch.ones(14, 4, 2)] * 3)["notes"])


def test_a_direct_call_of_forward_is_the_forward_pass():
    class Raw(nn.Linear):
        def forward(self, x):
            time.sleep(0.03)
            return super().forward(x)

    net = Raw(1, 1)
    summary = watched(net, DataLoader(torch.ones(20, 1), 2), net.forward)
    assert summary["step_share"]["forward"] > 0.5
    assert summary["samples"] == 20


# Scripts as people run them


@pytest.mark.parametrize("has_loader", [False, True])
@pytest.mark.parametrize("update", ["in place", "through data", "autograd.grad"])
def test_updates_by_hand_are_steps(update, has_loader):
    net = nn.Linear(1, 1)
    rows = torch.ones(40, 1)
    with stocklstm.watch(steps=7) as timer:
        for x in DataLoader(rows, 2) if has_loader else rows.split(2):
            loss = net(x).sum()
            if update == "autograd.grad":
                gradients = torch.autograd.grad(loss, list(net.parameters()))
            else:
                net.zero_grad()
                loss.backward()
                gradients = [weight.grad for weight in net.parameters()]
            with torch.no_grad():
                for weight, gradient in zip(net.parameters(), gradients, strict=True):
                    (weight.data if update == "through data" else weight).sub_(0.1 * gradient)
    assert (timer.summary()["steps"], timer.summary()["samples"]) == (7, 14)


def test_backward_passes_without_an_update_are_no_steps():
    net = nn.Linear(1, 1)
    with stocklstm.watch() as timer:
        for _ in range(3):
            net(torch.ones(1)).backward()
    assert timer.summary()["steps"] == 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # it ends by SystemExit
def test_a_limit_stops_training_in_a_thread_and_the_thread_that_waits_for_it():
    reached = []
    with stocklstm.watch(steps=10) as timer:
        thread = threading.Thread(target=train, args=(nn.Linear(1, 1), DataLoader(Slow(999, lambda _: 0.01))))
        thread.start()
        thread.join()
        time.sleep(5)
        reached.append("the line after it")
    summary = timer.summary()
    assert (summary["steps"], summary["verdict"]["bound_by"], reached) == (10, "input", [])
    assert summary["hot_lines"][0]["function"] == "__getitem__"


def test_a_module_runs_with_its_package(command):
    Path("project").mkdir()
    Path("project/__init__.py").write_text("import torch\nloader = torch.ones(6, 1)")
    Path("project/train.py").write_text(f"import sys\nfrom . import loader, torch\nprint(sys.argv[1:]){TRAIN}")
    summary, text = summary_of(command, "-m", "project.train", "--steps", "2")
    del sys.modules["project"]
    assert summary["steps"] == 6
    assert "['--steps', '2']" in text
    assert "no such module" in command("watch", "-m", "nowhere.train", status=1)


def test_a_notebooks_lines_are_named_by_cell(command, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    sources = [
        "%matplotlib inline\nimport time, torch",
        "def batches():\n    for _ in range(8):\n        time.sleep(0.03)\n        yield torch.ones(2, 1)",
        "%%time\nloader = batches()" + TRAIN,
    ]
    cells = [{"cell_type": "markdown", "source": "# Title"}]
    cells += [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    Path("train.ipynb").write_text(json.dumps({"cells": cells}))
    summary, text = summary_of(command, "train.ipynb")
    assert "train.ipynb cell 2:3 in batches" in summary["verdict"]["evidence"]
    assert summary["hot_lines"][0]["code"] == "time.sleep(0.03)"
    assert "skipped: %matplotlib inline" in text

    Path("train.ipynb").write_text("{")
    assert "damaged, or no notebook" in command("watch", "train.ipynb", status=2)


@pytest.mark.parametrize("save", [lambda *args: torch.save(*args), lambda _, path: path.write_bytes(b"new")])
def test_a_limit_does_not_make_a_finally_save_over_a_good_model(capsys, save):
    best = Path("best.pt")
    best.write_text("old")
    os.utime(best, (0, 0))
    with stocklstm.watch(steps=3) as timer:
        try:
            train(nn.Linear(1, 1), DataLoader(torch.ones(99, 1)))
        finally:
            torch.save({}, "new.pt")
            save({}, best)
    assert best.read_text() == "old"
    assert "keeps it from writing over best.pt" in capsys.readouterr().err
    assert timer.summary()["wall_seconds"]["checkpoint"] == 0
    save({}, best)
    assert best.read_bytes() != b"old"


def test_accumulated_batches_count_when_forward_is_called_directly():
    net = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    with stocklstm.watch() as timer:
        for number, x in enumerate(DataLoader(torch.ones(40, 1), 5), 1):
            net.forward(x).sum().backward()
            if number % 4 == 0:
                optimizer.step()
    assert timer.summary()["samples"] == 40


def test_a_step_on_one_line_is_no_framework(command):
    Path("a.py").write_text(
        "import torch\n"
        "net = torch.nn.LSTM(8, 64)\n"
        "optimizer = torch.optim.SGD(net.parameters(), 0.1)\n"
        "for _ in range(20): net(torch.ones(99, 32, 8))[0].sum().backward(); optimizer.step()\n"
    )
    hottest = summary_of(command, "a.py")[0]["hot_lines"][0]
    assert (Path(hottest["file"]).name, hottest["line"]) == ("a.py", 4)
