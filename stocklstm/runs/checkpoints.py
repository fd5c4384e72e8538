"""Write checkpoints whole or not at all, and read them without running their code.

torch is imported only where weights are needed, which spares a later report most of its time.
"""

import io
import pickle
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.common.storage import check_stamp, read_bytes, write_bytes
from stocklstm.config.migrations import upgrade_checkpoint
from stocklstm.config.options import OPTIONS, RUN_KEYS
from stocklstm.data.windows.fitted import FittedData
from stocklstm.runs.run import Run

LAST = "last.ckpt"
PREVIOUS = "previous.ckpt"


class DamagedCheckpoint(UserError):
    """The file cannot be read. If it is a run's last.ckpt, previous.ckpt may still be whole."""


@dataclass(frozen=True)
class StoredCheckpoint:
    """A checkpoint that has been read, checked and brought up to today's form."""

    path: Path
    content: dict[str, Any]
    fitted: FittedData
    options: dict[str, Any]  # by dotted key

    @property
    def data(self) -> dict[str, Any]:
        """The state of the StockDataModule."""
        return self.content["StockDataModule"]

    @property
    def step(self) -> int:
        return self.content["global_step"]

    @property
    def is_imported(self) -> bool:
        return "imported_from" in self.content

    @property
    def event_sizes(self) -> dict[str, int]:
        """The length of each of TensorBoard's files when the checkpoint was saved."""
        return self.content["callbacks"].get("Saver", {}).get("events", {})

    @property
    def progress(self) -> dict[str, Any] | None:
        """The state that `fit` needs to resume. A plain Trainer's checkpoint has none."""
        return self.content.get("callbacks", {}).get("RunRecord")


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write a checkpoint atomically. A last.ckpt that it replaces is kept as previous.ckpt."""
    import torch

    content = io.BytesIO()
    torch.save(checkpoint, content)
    if path.name == LAST and path.exists():
        write_bytes(path.with_name(PREVIOUS), path.read_bytes())
    write_bytes(path, content.getvalue())


def read_checkpoint(path: Path, with_weights: bool = True) -> StoredCheckpoint:
    """Read, check and migrate a checkpoint. Reading it without its weights needs no torch."""
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint. Give a .ckpt file or a run folder.")
    stored = _load(path, with_weights)
    check_stamp(path, stored, "checkpoint")
    try:
        content = upgrade_checkpoint(stored, _summary_beside(path))
        fitted = FittedData.from_dict(content["StockDataModule"])
        options = _options_in(content)
        if "state_dict" not in content:
            raise KeyError("state_dict")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        fix = "Give one trained with a StockDataModule."
        raise UserError(f"{path}: it lacks its scaler or its options. {fix}") from error
    return StoredCheckpoint(path, content, fitted, options)


def _summary_beside(checkpoint: Path) -> dict[str, Any] | None:
    """Return the summary of the checkpoint's run, or None if it was taken out of its run."""
    try:
        return Run(checkpoint.parent.parent).summary
    except UserError:
        return None


def _options_in(content: dict[str, Any]) -> dict[str, Any]:
    """Return the options that a checkpoint holds, by dotted key."""
    options = {f"model.{name}": value for name, value in content["hyper_parameters"].items()}
    options |= {f"data.{name}": value for name, value in content["StockDataModule"]["options"].items()}
    record = content.get("callbacks", {}).get("RunRecord")
    if record:
        options |= {key: value for key, value in record["options"].items() if key in RUN_KEYS}
    return {key: value for key, value in options.items() if key in OPTIONS}


def _load(path: Path, with_weights: bool) -> Any:
    read_bytes(path, 0)  # report a permission error as such, and not as a damaged checkpoint
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load ignores the checksums
                raise zipfile.BadZipFile("a checksum is wrong")
            if not with_weights:
                (name,) = [name for name in archive.namelist() if name.endswith("/data.pkl")]
                return _WithoutTensors(io.BytesIO(archive.read(name))).load()
        import torch

        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        fix = "Give a checkpoint that stocklstm wrote."
        raise UserError(f"{path}: refused: it holds objects that could run code. {fix}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
    ) as error:
        raise DamagedCheckpoint(f"{path}: damaged, or not a checkpoint. Copy it again, or use another.") from error


class _WithoutTensors(pickle.Unpickler):
    """Reads a checkpoint's plain values. It imports nothing that the file names, so it can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return _Skipped

    def persistent_load(self, saved_id: Any) -> None:
        return None


class _Skipped:
    """A stand-in for a tensor, or any other object."""

    def __init__(self, *arguments: Any) -> None:
        pass


def read_latest(run: Run) -> StoredCheckpoint | None:
    """Read last.ckpt, or previous.ckpt if that is damaged. Return None if the run has saved nothing yet."""
    last = run.last_checkpoint
    previous = last.with_name(PREVIOUS)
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
    """Read the checkpoint at a path or, for `last` and `best`, that of the run in `runs` that `choose` returns."""
    if ckpt_path not in ("last", "best"):
        return checkpoint_at(Path(ckpt_path))
    run = choose()
    if run is None:
        fix = "Give the run's --config and data, or a .ckpt file."
        raise UserError(f"--ckpt_path={ckpt_path}: {runs} holds no run. {fix}")
    return _require_latest(run) if ckpt_path == "last" else best_of(run)


def checkpoint_at(path: Path) -> StoredCheckpoint:
    """Read a checkpoint file, or the best checkpoint of a run folder."""
    path = path.expanduser()
    return best_of(Run(path)) if path.is_dir() else read_checkpoint(path)


def best_of(run: Run, with_weights: bool = True) -> StoredCheckpoint:
    """Read the run's best.ckpt or, with a warning, its latest checkpoint if it has no best yet."""
    inputs.note(run.folder / "metrics.csv")  # a report on the run needs it
    if run.best_checkpoint.exists():
        return read_checkpoint(run.best_checkpoint, with_weights)
    saved = _require_latest(run)
    console.warn(f"{run.folder} has no best.ckpt yet. Using {saved.path.name}.")
    return saved


def _require_latest(run: Run) -> StoredCheckpoint:
    saved = read_latest(run)
    if saved is None:
        raise UserError(f"{run.folder}: it holds no checkpoint. Give the folder of a run that has trained.")
    return saved
