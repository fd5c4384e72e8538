"""Write checkpoints whole or not at all, and read them without running their code."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stocklstm import console
from stocklstm.data.windows.samples import FittedData
from stocklstm.errors import UserError
from stocklstm.run_store.run import Run, find_run
from stocklstm.storage import check_stamp, read_bytes, write_bytes

LAST, PREVIOUS = "last.ckpt", "previous.ckpt"


class DamagedCheckpoint(UserError):
    pass


@dataclass(frozen=True)
class StoredCheckpoint:
    """A checkpoint that has been read and checked."""

    path: Path
    content: dict[str, Any]

    @property
    def data(self) -> dict[str, Any]:
        return self.content["StockDataModule"]

    @property
    def fitted(self) -> FittedData:
        return FittedData.from_dict(self.data)

    @property
    def progress(self) -> dict[str, Any] | None:
        """What `fit` needs to continue. A plain Trainer's checkpoint has none."""
        return self.content.get("callbacks", {}).get("RunRecord")


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    content = io.BytesIO()
    torch.save(checkpoint, content)
    if path.name == LAST and path.exists():
        write_bytes(path.with_name(PREVIOUS), path.read_bytes())
    write_bytes(path, content.getvalue())


def read_checkpoint(path: Path) -> StoredCheckpoint:
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint. Give a .ckpt file or a run folder.")
    read_bytes(path, 0)  # report a permission error as such, and not as a damaged checkpoint
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load ignores the checksums
                raise zipfile.BadZipFile("a checksum is wrong")
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        fix = "Give a checkpoint that stocklstm wrote."
        raise UserError(f"{path}: refused: it holds objects that could run code. {fix}") from error
    except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError, ValueError, KeyError) as error:
        raise DamagedCheckpoint(f"{path}: damaged, or not a checkpoint. Copy it again, or use another.") from error
    check_stamp(path, content, "checkpoint")
    saved = StoredCheckpoint(path, content)
    try:
        _ = saved.fitted, dict(saved.data["options"]), dict(content["hyper_parameters"]), content["state_dict"]
    except (KeyError, TypeError, ValueError) as error:
        fix = "Give one trained with a StockDataModule."
        raise UserError(f"{path}: it lacks its scaler or its options. {fix}") from error
    return saved


def read_latest(run: Run) -> StoredCheckpoint | None:
    """last.ckpt, or the one before if that is damaged. None if the run has saved nothing yet."""
    last, previous = run.last_checkpoint, run.last_checkpoint.with_name(PREVIOUS)
    if last.exists():
        try:
            return read_checkpoint(last)
        except DamagedCheckpoint:
            if not previous.exists():
                raise
    if not previous.exists():
        return None
    saved = read_checkpoint(previous)
    console.warn(f"{last} is {'damaged' if last.exists() else 'missing'}. Using the one before it, {previous.name}.")
    return saved


def find_checkpoint(ckpt_path: str, runs: Path, choose: Callable[[], Run | None]) -> StoredCheckpoint:
    """`last` or `best` of the run in `runs` that `choose` gives, a run folder's best, or a file."""
    path = Path(ckpt_path).expanduser()
    if ckpt_path in ("last", "best"):
        if (run := choose()) is None:
            fix = "Give the run's --config and data, or a .ckpt file."
            raise UserError(f"--ckpt_path={ckpt_path}: {runs} holds no run. {fix}")
    elif path.is_dir():
        run = find_run(path)
    else:
        return read_checkpoint(path)
    if ckpt_path != "last" and run.best_checkpoint.exists():
        return read_checkpoint(run.best_checkpoint)
    if (saved := read_latest(run)) is None:
        raise UserError(f"{run.folder}: it holds no checkpoint. Give the folder of a run that has trained.")
    if ckpt_path != "last":
        console.warn(f"{run.folder} has no best.ckpt yet. Using {saved.path.name}.")
    return saved
