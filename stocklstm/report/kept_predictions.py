"""Keep a run's test predictions in its folder, so that a later report needs no model, and no torch."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.run_store.checkpoints import StoredCheckpoint
from stocklstm.run_store.folds import TEST_PREDICTIONS
from stocklstm.run_store.run import Run
from stocklstm.storage import FORMAT_VERSIONS, atomic_file, read_bytes, short_hash

OTHERS_KEPT = 3  # made from other data, or scored in another way
_MADE_FROM = "made_from"  # among the frame's attributes. A fold that a release stored lacks it.
_CHANGE_SCORES = ("scoring", "labels_per_sequence", "max_gap")


@dataclass(frozen=True)
class KeptPredictions:
    path: Path
    key: str  # a hash of all that decides the predictions

    @classmethod
    def of(
        cls, run: Run, saved: StoredCheckpoint, samples: Samples, settings: Settings, start: str | None, has_ended: bool
    ) -> "KeptPredictions":
        """`start` is the first date to score in another file."""
        options = {f"data.{name}": getattr(samples.options, name) for name in _CHANGE_SCORES}
        changes = {key: value for key, value in options.items() if value != saved.options[key]}
        if settings.is_given("trainer.precision") and settings.trainer.precision not in ("32", "32-true", 32):
            changes["trainer.precision"] = settings.trainer.precision
        if samples.is_new_data:
            changes |= {"data": samples.table.fingerprint, "start": start}
        weights = hashlib.sha256(read_bytes(saved.path)).hexdigest()
        key = short_hash([FORMAT_VERSIONS["predictions"], weights, changes])
        path = run.folder / TEST_PREDICTIONS
        if changes or not has_ended:
            path = path.with_stem(f"{path.stem}-{key}")
        return cls(path, key)

    def read(self) -> pd.DataFrame | None:
        """None if they are missing, damaged or out of date."""
        try:
            frame = pd.read_parquet(self.path, page_checksum_verification=True)
        except (OSError, ValueError, pa.ArrowException):
            return None
        is_ours = {"id", "date", "score", "end_row"} <= set(frame)
        return frame if is_ours and frame.attrs.get(_MADE_FROM, self.key) == self.key else None

    def write(self, frame: pd.DataFrame) -> None:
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
                stale.unlink()
