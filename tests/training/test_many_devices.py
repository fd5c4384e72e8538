"""Two real gloo processes on loopback."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, assert_same_weights, finish, price_frame, saved, start, wait_for, words
from planted import plant
from processes import IS_WINDOWS, press_ctrl_c
from resuming import PYTHON_PATH

import stocklstm
from stocklstm import Run, StockDataModule

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="gloo is not bound to macOS's loopback interface")
OPTIONS = TINY | {
    "data.labels_per_sequence": 5,
    "data.micro_batch_size": 10,
    "model.schedule": "linear",
    "ckpt_path": "last",
}


@pytest.fixture
def loopback():
    """An environment in which the processes meet on a free local port, and can import the planted callbacks."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    if not IS_WINDOWS:
        rendezvous["GLOO_SOCKET_IFNAME"] = "lo"
    return os.environ | PYTHON_PATH | rendezvous


def fit_words(path, options):
    return ["fit", *words(OPTIONS | {"data.path": path, "name": "two"} | options)]


def start_python(*args, env):
    return subprocess.Popen(
        [sys.executable, *args], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env
    )


def start_node(rank, args, env):
    """One of two nodes, each with one process."""
    torchrun_options = {
        "nnodes": 2,
        "nproc-per-node": 1,
        "node-rank": rank,
        "master-addr": env["MASTER_ADDR"],
        "master-port": env["MASTER_PORT"],
        "local-addr": env["MASTER_ADDR"],
    }
    # Quiets torchrun alone. It logs a harmless traceback when the first node's launcher ends before the other's.
    quiet_env = env | {"LOGLEVEL": "CRITICAL"}
    return start_python(
        "-m", "torch.distributed.run", *words(torchrun_options), "-m", "stocklstm", *args, env=quiet_env
    )


def assert_matches_one_process(small_file):
    two = Run("runs/two/version_0")
    one = stocklstm.fit(None, OPTIONS | {"data.path": small_file})
    assert [path.name for path in Path("runs/two").iterdir()] == ["version_0"]
    assert two.summary["settings"]["devices"] == 2
    assert two.summary["samples"] == one.summary["samples"]
    assert_same_weights(two.last_checkpoint, one.last_checkpoint, tolerance=1e-5)
    columns = ["step", "train_loss", "val_loss"]
    np.testing.assert_allclose(two.metrics[columns], one.metrics[columns], atol=1e-5)


@pytest.mark.skipif(IS_WINDOWS, reason="torchrun needs libuv, which torch's build for Windows lacks")
def test_two_nodes_under_torchrun_score_each_label_once(small_file, loopback):
    args = fit_words(small_file, {"trainer.callbacks": plant("NoteRows")})
    nodes = [start_node(rank, args, loopback) for rank in range(2)]
    output = "".join(finish(node) for node in nodes)
    assert output.count("Converting") == 1

    samples = StockDataModule(small_file).load()
    for period, epoch in (("train", 0), ("train", 1), ("val", 1)):
        rows_by_rank = [file.read_text().split() for file in Path().glob(f"{period}{epoch}.*.rows")]
        assert len(rows_by_rank) == 2
        all_rows = sorted(int(row) for rows in rows_by_rank for row in rows)
        assert all_rows == samples.end_rows(period).tolist()
    assert_matches_one_process(small_file)


def test_two_devices_stop_and_resume(small_file, loopback):
    args = fit_words(small_file, {"trainer.devices": 2})
    process = start(*args, f"--trainer.callbacks={plant('Dawdle', step=6)}", env=loopback)
    wait_for(Path("dawdling").exists, process)
    if IS_WINDOWS:
        press_ctrl_c(process)
    else:
        process.terminate()
    assert finish(process, 130 if IS_WINDOWS else 143).count("To resume") == 1
    finish(start(*args, env=loopback))
    assert_matches_one_process(small_file)


@pytest.mark.parametrize(("rank", "stuck"), [(0, True), (1, False)])
def test_an_error_on_one_rank_is_shown_and_ends_all(small_file, loopback, rank, stuck):
    failure = plant("FailOnRank", rank=rank, stuck=stuck)
    process = start(*fit_words(small_file, {"trainer.devices": 2, "trainer.callbacks": failure}), env=loopback)
    output, _ = process.communicate(timeout=200)  # both ranks write to this pipe, so both have ended
    assert process.returncode != 0
    assert f"error: planted on rank {rank}" in output
    assert "Traceback" not in output


def test_a_second_fit_in_one_script_is_refused(small_file, loopback):
    options = OPTIONS | {"data.path": str(small_file), "trainer.devices": 2, "trainer.max_epochs": 1}
    script = f"""
        import stocklstm

        stocklstm.fit(None, {options})
        try:
            stocklstm.fit(None, {options})
        except stocklstm.UserError as error:
            print(error)
    """
    Path("twice.py").write_text(textwrap.dedent(script))
    assert "only once" in finish(start_python("twice.py", env=loopback))


def test_two_processes_train_an_ensemble_for_a_portfolio_as_one_does(loopback):
    path = saved(price_frame(stocks=15, exits=4))
    options = {
        "data.look_back": 3,
        "data.horizon": 2,
        "data.labels_per_sequence": 12,
        "data.micro_batch_size": "null",
        "model.loss": "sharpe",
        "model.ensemble": 2,
        "model.learning_rate": 0.001,
    }
    finish(start(*fit_words(path, options | {"trainer.devices": 2}), env=loopback))
    two = Run("runs/two").metrics
    one = stocklstm.fit(None, OPTIONS | options | {"data.path": path, "data.micro_batch_size": None}).metrics
    columns = ["step", "train_loss", "val_rank_ic", "val_sharpe"]
    np.testing.assert_allclose(two[columns], one[columns], atol=2e-3)
