import json
import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import PROGRAM, ROOT
from lightning import Trainer
from torch.utils.data import DataLoader

import stocklstm
from stocklstm.timing.watching import sampler
from stocklstm.timing.watching.loop import HeldLedger

SCRIPTS = Path(__file__).parent / "scripts"
FORKS = pytest.mark.skipif(multiprocessing.get_start_method() != "fork", reason="only forked workers are sampled")


def watched(command, *words, output="out", status=0):
    text = command("watch", "--output", output, *words, status=status)
    return json.loads(Path(output, "summary.json").read_text()), text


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
    planted = next(n for n, line in enumerate((SCRIPTS / name).read_text().splitlines(), 1) if "# planted" in line)
    assert (summary["verdict"]["bound_by"], summary["steps"], summary["samples"]) == (bound_by, 20, samples)
    assert (summary["hot_lines"][0]["file"], summary["hot_lines"][0]["line"]) == (str(SCRIPTS / name), planted)
    assert f"{name}:{planted}" in summary["verdict"]["evidence"] and advice in summary["verdict"]["advice"]
    assert ("calls .item() on each step" in text) == (name == "walk.py")
    assert summary["precision"] == ("bf16-mixed" if name == "by_hand.py" else "32-true")


def test_a_script_gets_the_same_bits_and_no_lightning():
    commands = ([sys.executable], [*PROGRAM, "watch"])
    plain, timed = (subprocess.check_output([*each, SCRIPTS / "walk.py", "0"], text=True) for each in commands)
    assert plain.endswith("False\n") and timed.startswith(plain) and Path("runs/watch-walk/version_0").is_dir()


LOOP = """
import sys, torch
net = torch.nn.Linear(1, 1); optimizer = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(5):
    try: net(torch.ones(2, 1)).sum().backward(); optimizer.step()
    except Exception: pass
"""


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
    assert summary["steps"] == 5 and "Bound by" in text and said in text and "stocklstm/timing" not in text
    assert ('a.py", line 7' in text) == (status != 7)
    assert watched(command, "--steps=3", "a.py")[0]["steps"] == 3


def test_a_script_that_never_trains_is_told_so(command):
    Path("a.py").write_text("print('hello')")
    assert "never trained" in watched(command, "a.py")[1]
    assert "no training step" in command("compare", "out", "out", status=2)
    assert "no such script" in command("watch", "python", "a.py", status=2)


def test_the_block_leaves_no_hook_and_gives_way_to_an_alarm():
    owners = torch, torch.Tensor, torch.nn.Module, torch.autograd, torch.utils.data.DataLoader, signal
    torch.optim.SGD([torch.zeros(1)], 0.1)

    def state():
        hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks
        return (
            [dict(vars(owner)) for owner in owners],
            signal.getsignal(signal.SIGALRM),
            len(hooks),
            sys.getswitchinterval(),
        )

    before, alarms = state(), []
    with stocklstm.watch() as timer:
        exec(LOOP, {})
        assert timer.summary()["steps"] == 5 and state() != before
        signal.signal(signal.SIGALRM, lambda *_: alarms.append(1))
        time.sleep(0.3)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
    assert state() == before and not alarms and timer.summary()["hot_lines"][0]["file"] == __file__


@pytest.mark.skipif(not hasattr(signal, "getitimer"), reason="reads the timer")
def test_a_long_run_sheds_its_costly_hooks_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(sampler, "_SAMPLES_PER_INTERVAL", 1)
    net, item, tolist = torch.nn.Linear(1, 1), torch.Tensor.item, torch.Tensor.tolist
    optimizer, own_patch = torch.optim.SGD(net.parameters(), 0.1), lambda tensor: tolist(tensor)
    monkeypatch.setattr(torch.Tensor, "tolist", tolist)
    with stocklstm.watch() as timer:
        torch.Tensor.tolist = own_patch
        for _ in range(300):
            (loss := net(torch.ones(2, 1)).sum()).backward()
            loss.item()
            optimizer.step()
        assert torch.Tensor.item is item and torch.Tensor.tolist is own_patch
        while signal.getitimer(signal.ITIMER_REAL)[1] < 0.09 and timer.summary()["wall_seconds"]["total"] < 10:
            time.sleep(0.05)
        assert signal.getitimer(signal.ITIMER_REAL)[1] > 0.09
    summary = timer.summary()
    assert (summary["steps"], summary["samples"], signal.getitimer(signal.ITIMER_REAL)) == (300, 600, (0, 0))
    assert "calls .item() on each step" in summary["notes"][0]


def test_other_threads_are_not_timed():
    with stocklstm.watch() as timer, ThreadPoolExecutor() as pool:
        pool.submit(exec, LOOP, {}).result()
    assert timer.summary()["steps"] == 0


def test_a_copy_to_a_device_is_a_transfer():
    with stocklstm.watch() as timer:
        net = torch.nn.Linear(1, 1, device="meta")
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(4):
            net(torch.ones(2, 1).to("meta")).sum().backward()
            optimizer.step()
    assert timer.summary()["step_share"]["transfer"] > 0 and timer.summary()["device"] == "meta"


def test_held_time_goes_where_later_events_say():
    ledger = HeldLedger()
    for purpose, seconds in (("setup", 1), ("validation", 2), ("train", 4)):
        ledger.add("forward", seconds, seconds / 2)
        ledger.release(purpose)
    ledger.add("backward", 4, 0)
    ledger.end_step(16, 0)
    ledger.add("other", 32)
    figures = ledger.figures()
    assert list(figures["wall_seconds"].values()) == [43, 1, 8, 2, 0, 32] and figures["gpu_waiting"] == 0.25


def test_compare_takes_watched_scripts_and_a_step_timers_summary(command, monkeypatch):
    watched(command, SCRIPTS / "walk.py", "0", output="slow")
    Path("quick.py").write_text((SCRIPTS / "walk.py").read_text().replace("40_000", "3"))
    watched(command, "quick.py", "0", output="quick")
    assert "costliest line in input is walk.py:18" in command("compare", "slow", "quick")
    timer = stocklstm.StepTimer()
    monkeypatch.setattr("lightning.Trainer", lambda **_: Trainer(max_steps=4, accelerator="cpu", callbacks=[timer]))
    exec((SCRIPTS / "with_lightning.py").read_text(), {})
    Path("bare.json").write_text(json.dumps(timer.summary()))
    assert "gap is in forward" in command("compare", "lightning_logs/version_0", "quick", "bare.json")


def test_a_look_at_one_batch_summed_losses_and_a_teacher_are_not_misread():
    net, teacher, rows = torch.nn.Linear(3, 1), torch.nn.Linear(3, 1), torch.randn(40, 3)
    optimizer, loss = torch.optim.SGD(net.parameters(), 0.01), 0
    with stocklstm.watch() as timer:
        next(iter(DataLoader(rows, 5)))
        time.sleep(1.1)
        for number, (x, y) in enumerate(zip(DataLoader(rows, 5), DataLoader(rows, 5), strict=True)):
            with torch.no_grad():
                teacher(y)
            loss = loss + net(x).sum()
            if number % 2:
                loss.backward()
                optimizer.step()
                loss = 0
    summary = timer.summary()
    assert (summary["steps"], summary["samples"], summary["wall_seconds"]["validation"]) == (4, 40, 0)
    assert summary["verdict"]["bound_by"] == summary["hot_lines"][0]["phase"] == "setup"


def test_the_example_script_runs_and_its_weights_import(command, small_file):
    assert watched(command, ROOT / "examples/plain_script.py", small_file)[0]["steps"] == 2
    assert "3 x 72 on 36 features" in command("import", "weights.pth", "--config=original", f"--data.path={small_file}")


def learn(optimizer, loss):
    optimizer.zero_grad()
    loss.sum().backward()
    optimizer.step()


def with_a_teacher(number, x, nets, optimizers):
    with torch.no_grad():
        target = nets[1](x)
    learn(optimizers[0], nets[0](x) - target)


def with_a_closure_called_twice(number, x, nets, optimizers):
    optimizers[0].step(lambda: [nets[0](x).sum().backward() for _ in range(2)])


def adversarial(number, x, nets, optimizers, every=1, first=0):
    critic, generator = nets
    learn(optimizers[0], critic(generator(torch.ones(4, 1)).detach()) - critic(x))
    if number % every == first:
        learn(optimizers[1], -critic(generator(torch.ones(4, 1))))


@pytest.mark.parametrize("has_loader", [False, True])
@pytest.mark.parametrize("step", [with_a_teacher, with_a_closure_called_twice, adversarial])
def test_a_batch_counts_once_however_many_passes_it_gets(step, has_loader):
    assert counted(step, has_loader) == (12, 48)


def test_a_generator_that_seldom_steps_adds_no_samples():
    assert counted(partial(adversarial, every=5, first=4), has_loader=True) == (12, 48)
    # If it steps on the first batch, it leads until the critic steps twice in a row, and two batches make one step.
    assert counted(partial(adversarial, every=5), has_loader=True) == (11, 48)


def counted(step, has_loader):
    nets, rows = [torch.nn.Linear(1, 1) for _ in range(2)], torch.ones(48, 1)
    optimizers = [torch.optim.SGD(net.parameters(), 0.01) for net in nets]
    with stocklstm.watch(report=False) as timer:
        for number, x in enumerate(DataLoader(rows, 4) if has_loader else rows.split(4)):
            step(number, x, nets, optimizers)
    return timer.summary()["steps"], timer.summary()["samples"]
