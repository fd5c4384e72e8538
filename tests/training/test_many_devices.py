"""Two real gloo processes on loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, assert_same_weights, finish, start, wait_for, words
from planted import plant

import stocklstm
from stocklstm import Run, StockDataModule

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to Linux's loopback interface")
OPTIONS = TINY | {
    "data.labels_per_sequence": 5,
    "data.micro_batch_size": 10,
    "model.schedule": "linear",
    "ckpt_path": "last",
}


@pytest.fixture
def loopback():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    return os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": str(ROOT / "tests"),
    }


def assert_matches_one_process(small_file):
    two, one = Run("runs/two/version_0"), stocklstm.fit(None, OPTIONS | {"data.path": small_file})
    assert [path.name for path in Path("runs/two").iterdir()] == ["version_0"]
    assert two.summary["settings"]["devices"] == 2 and two.summary["samples"] == one.summary["samples"]
    assert_same_weights(two.last_checkpoint, one.last_checkpoint, tolerance=1e-5)
    np.testing.assert_allclose(*(run.metrics[["step", "train_loss", "val_loss"]] for run in (two, one)), atol=1e-5)


def test_two_nodes_under_torchrun_score_each_label_once(small_file, loopback):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
    ]
    launcher += [f"--master-port={loopback['MASTER_PORT']}", "--local-addr=127.0.0.1"]
    args = [
        "-m",
        "stocklstm",
        "fit",
        *words(OPTIONS),
        f"--data.path={small_file}",
        "--name=two",
    ]
    args.append(f"--trainer.callbacks={plant('NoteRows')}")
    # Quiets torchrun alone. It logs a harmless traceback when the first node's launcher ends before the other's.
    loopback["LOGLEVEL"] = "CRITICAL"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": loopback}
    nodes = [subprocess.Popen([*launcher, f"--node-rank={rank}", *args], **pipes) for rank in range(2)]
    assert "".join(map(finish, nodes)).count("Converting") == 1
    samples = StockDataModule(small_file).load()
    for name, period in (("train0", "train"), ("train1", "train"), ("val1", "val")):
        shards = [file.read_text().split() for file in Path().glob(f"{name}.*.rows")]
        assert len(shards) == 2
        assert sorted(int(row) for shard in shards for row in shard) == samples.end_rows(period).tolist()
    assert_matches_one_process(small_file)


def test_two_devices_stop_and_resume(small_file, loopback):
    args = ["fit", *words(OPTIONS), f"--data.path={small_file}", "--name=two", "--trainer.devices=2"]
    process = start(*args, f"--trainer.callbacks={plant('Dawdle', step=6)}", env=loopback)
    wait_for(Path("dawdling").exists, process)
    process.send_signal(signal.SIGTERM)
    assert finish(process, 143).count("To resume") == 1
    finish(start(*args, env=loopback))
    assert_matches_one_process(small_file)


@pytest.mark.parametrize(("rank", "stuck"), [(0, True), (1, False)])
def test_an_error_on_one_rank_is_shown_and_ends_all(small_file, loopback, rank, stuck):
    args = ["fit", *words(OPTIONS), f"--data.path={small_file}", "--trainer.devices=2"]
    process = start(*args, f"--trainer.callbacks={plant('FailOnRank', rank=rank, stuck=stuck)}", env=loopback)
    output = process.communicate(timeout=200)[0]  # both ranks write to this pipe, so both have ended
    assert process.returncode and f"error: planted on rank {rank}" in output and "Traceback" not in output


def test_a_second_fit_in_one_script_is_refused(small_file, loopback):
    options = OPTIONS | {"data.path": str(small_file), "trainer.devices": 2, "trainer.max_epochs": 1}
    Path("twice.py").write_text(
        f"import stocklstm\nstocklstm.fit(None, {options})\n"
        f"try:\n    stocklstm.fit(None, {options})\nexcept stocklstm.UserError as error:\n    print(error)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": loopback}
    assert "only once" in finish(subprocess.Popen([sys.executable, "twice.py"], **pipes))
