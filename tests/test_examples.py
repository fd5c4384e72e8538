"""The files in examples/ do what they say."""

import json
import runpy
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from helpers import ROOT, TINY, saved, words
from lightning.pytorch.loggers import WandbLogger
from planted import Crash, plant

import stocklstm


def test_the_notebook_example_runs():
    notebook = json.loads((ROOT / "examples/dataframe.ipynb").read_text())
    code = "\n".join("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code")
    predictions = runpy.run_path(str(saved(code, "notebook.py")))["predictions"]
    assert len(predictions) > 1000
    assert predictions.score.corr(predictions.forward_return) > 0.05


def test_wandb_logs_offline_beside_tensorboard(command, small_file, monkeypatch, tmp_path):
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    command("fit", f"--config={ROOT / 'examples/wandb.yaml'}", f"--data.path={small_file}", *words(TINY))
    (log,) = Path().rglob("offline-run-*/*.wandb")
    deadline = time.monotonic() + 30  # an older W&B writes it a moment after the run has ended
    while b"val_loss" not in log.read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert list(Path("runs").rglob("events.out.*"))


@pytest.mark.parametrize("fails", [False, True])
def test_wandb_is_told_whether_the_run_failed(small_file, monkeypatch, fails):
    run = MagicMock()
    monkeypatch.setattr(WandbLogger, "experiment", run)
    monkeypatch.setattr(WandbLogger, "version", "0")
    crash = [plant("Interrupt", at_pass=1, how="crash")] if fails else []
    with pytest.raises(Crash) if fails else nullcontext():
        stocklstm.fit(
            None, TINY | {"data.path": small_file, "trainer.logger": WandbLogger(), "trainer.callbacks": crash}
        )
    run.finish.assert_called_once_with(exit_code=int(fails))
