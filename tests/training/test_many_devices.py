"""Two real gloo processes on loopback."""

import os
import socket
import sys
import textwrap
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest
from forking import start_python
from helpers import TINY, assert_same_weights, finish, price_frame, saved, words
from planted import plant
from processes import IS_WINDOWS, press_ctrl_c
from resuming import PYTHON_PATH, pause, stop_at_pause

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


def start_fit(args, env):
    return start_python("-m", "stocklstm", *args, env=env)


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


def test_two_devices_stop_and_resume(converted_file, loopback):
    args = fit_words(converted_file, {"trainer.devices": 2})
    process = start_fit([*args, f"--trainer.callbacks={pause(6)}"], loopback)
    stop_at_pause(process, 6, press_ctrl_c if IS_WINDOWS else methodcaller("terminate"))
    assert finish(process, 130 if IS_WINDOWS else 143).count("To resume") == 1

    # With LOCAL_RANK set, Lightning leaves the start of the second rank to us, who can fork it.
    ranks = [start_fit(args, loopback | {"LOCAL_RANK": str(rank)}) for rank in range(2)]
    assert "".join(finish(rank) for rank in ranks).count("Resuming from") == 1
    assert_matches_one_process(converted_file)


@pytest.mark.parametrize(("rank", "stuck"), [(0, True), (1, False)])
def test_an_error_on_one_rank_is_shown_and_ends_all(converted_file, loopback, rank, stuck):
    failure = plant("FailOnRank", rank=rank, stuck=stuck)
    process = start_fit(fit_words(converted_file, {"trainer.devices": 2, "trainer.callbacks": failure}), loopback)
    output, _ = process.communicate(timeout=200)  # both ranks write to this pipe, so both have ended
    assert process.returncode != 0
    assert f"error: planted on rank {rank}" in output
    assert "Traceback" not in output


def test_a_script_trains_an_ensemble_for_a_portfolio_on_two_devices_as_on_one_but_only_once(loopback):
    options = OPTIONS | {
        "data.path": str(saved(price_frame(stocks=15, exits=4))),
        "data.look_back": 3,
        "data.horizon": 2,
        "data.labels_per_sequence": 12,
        "data.micro_batch_size": None,
        "model.loss": "sharpe",
        "model.ensemble": 2,
        "model.learning_rate": 0.001,
    }
    on_two = options | {"trainer.devices": 2, "name": "two"}
    script = f"""
        import stocklstm

        stocklstm.fit(None, {on_two})
        try:
            stocklstm.fit(None, {on_two})
        except stocklstm.UserError as error:
            print(error)
    """
    Path("twice.py").write_text(textwrap.dedent(script))
    assert "only once" in finish(start_python("twice.py", env=loopback))

    two = Run("runs/two").metrics
    one = stocklstm.fit(None, options).metrics
    columns = ["step", "train_loss", "val_rank_ic", "val_sharpe"]
    np.testing.assert_allclose(two[columns], one[columns], atol=2e-3)
