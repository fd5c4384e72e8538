"""Keep a run's test predictions in its folder, so that a later report needs no model, and no torch."""

import hashlib
import inspect
import pkgutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.storage import FORMAT_VERSIONS, atomic_file, read_bytes, remove_if_possible, short_hash
from stocklstm.config.options import NETWORKS
from stocklstm.config.settings import Settings
from stocklstm.data.windows.samples import Samples
from stocklstm.runs.checkpoints import StoredCheckpoint
from stocklstm.runs.folds import TEST_PREDICTIONS
from stocklstm.runs.run import Run

OTHERS_KEPT = 3  # made from other data, or scored in another way
NETWORK_CODE = "network_code"  # among the frame's attributes: what `code_of_network` gave
_MADE_FROM = "made_from"  # among the frame's attributes
_CHANGE_SCORES = ("scoring", "labels_per_sequence", "max_gap")


@dataclass(frozen=True)
class KeptPredictions:
    """The file that keeps one set of a run's predictions."""

    path: Path
    key: str  # a hash of all that decides the predictions
    has_own_network: bool

    @classmethod
    def of(
        cls, run: Run, saved: StoredCheckpoint, samples: Samples, settings: Settings, start: str | None, has_ended: bool
    ) -> "KeptPredictions":
        """Return the predictions file for these weights, data and scoring options.

        `start` is the first date to score in another file.
        """
        options = {f"data.{name}": getattr(samples.options, name) for name in _CHANGE_SCORES}
        changes = {key: value for key, value in options.items() if value != saved.options[key]}
        if settings.is_given("trainer.precision") and settings.trainer.precision not in ("32", "32-true", 32):
            changes["trainer.precision"] = settings.trainer.precision
        if samples.is_new_data or samples.is_reread:
            changes |= {"data": samples.table.fingerprint, "start": start}
        weights = _hash_of(saved.path)
        key = short_hash([FORMAT_VERSIONS["predictions"], weights, changes])
        path = run.folder / TEST_PREDICTIONS
        if changes or not has_ended:
            path = path.with_stem(f"{path.stem}-{key}")
        return cls(path, key, saved.options["model.network"] not in NETWORKS)

    def read(self) -> pd.DataFrame | None:
        """Return the predictions, or None if they are missing, damaged or out of date."""
        try:
            frame = pd.read_parquet(self.path, page_checksum_verification=True)
        except (OSError, ValueError, pa.ArrowException):
            return None
        is_ours = {"id", "date", "score", "end_row"} <= set(frame)
        if not is_ours or frame.attrs.get(_MADE_FROM) != self.key:
            return None
        code = frame.attrs.get(NETWORK_CODE, {})
        is_edited = any(Path(file).is_file() and _hash_of(Path(file)) != digest for file, digest in code.items())
        return None if is_edited or (self.has_own_network and not code) else frame

    def write(self, frame: pd.DataFrame) -> None:
        """Keep the predictions, and remove the oldest of those that were made in other ways."""
        frame.attrs |= {_MADE_FROM: self.key, "format_version": FORMAT_VERSIONS["predictions"]}
        try:
            with atomic_file(self.path) as file:
                frame.to_parquet(
                    file, index=False, use_dictionary=["id", "date"], compression=None, write_page_checksum=True
                )
        except UserError as error:  # a run in a read-only folder can still be reported on
            console.warn(f"the predictions are not kept, so the next report scores again. {error}")
            return
        others = self.path.parent.glob(f"{Path(TEST_PREDICTIONS).stem}-{'[0-9a-f]' * len(self.key)}.parquet")
        with suppress(OSError):
            for stale in sorted(others, key=lambda path: path.stat().st_mtime_ns)[:-OTHERS_KEPT]:
                remove_if_possible(stale)


def code_of_network(saved: StoredCheckpoint) -> dict[str, str]:
    """Return the hash of each file that defines the user's own network or its bases. It must just have been loaded."""
    network = saved.options["model.network"]
    if network in NETWORKS:
        return {}
    files = set()
    for kind in pkgutil.resolve_name(network).__mro__:
        if kind.__module__.partition(".")[0] not in ("torch", "builtins"):
            with suppress(TypeError, OSError):  # a class from a notebook has no file
                files.add(Path(inspect.getfile(kind)).resolve())
    return {str(file): _hash_of(file) for file in files if file.is_file()}


def _hash_of(path: Path) -> str:
    return hashlib.sha256(read_bytes(path)).hexdigest()
