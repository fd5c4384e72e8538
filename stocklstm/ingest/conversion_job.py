"""What a conversion is given: the opened files, the options, and what a checkpoint knows of its data."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stocklstm.common.errors import UserError
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.own_formulas import OwnFormulas
from stocklstm.ingest.read.header import MAX_COLUMNS, Header
from stocklstm.ingest.tail import Tail


@dataclass(frozen=True)
class Trained:
    """What a checkpoint knows of how its data was converted, beyond the options."""

    kind: str
    join_timings: list[dict[str, Any]]


@dataclass(frozen=True)
class Job:
    """One conversion: its files and options, and the warnings, doubts and counts that it gathers."""

    name: str  # the path, as the user gave it
    headers: list[Header]  # one for each file or sheet
    options: ReadingOptions  # for the main file: its lists of features lack those that come from `data.join`
    joined_features: list[str]
    formulas: OwnFormulas
    folder: Path  # for the table, and for scratch files named *.tmp
    trained: Trained | None  # given for a file that is read for a checkpoint
    tail: Tail | None = None  # given if only the file's end is wanted
    warnings: list[str] = field(default_factory=list)  # plain information, which cannot make the answer wrong
    doubts: list[Doubt] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # the rows that each rule touched, in the order shown

    @property
    def header(self) -> Header:
        """The first file's header, which decides the columns."""
        return self.headers[0]

    def column_for(self, item: int | str, option: str) -> str:
        """Return the column that an item of `data.features`, `extra_features` or `exclude` names."""
        if self.trained and option == "features":  # the list is the checkpoint's, so the user cannot change it
            fix = "The checkpoint was trained with it: give a file that has all its features."
            return self.header.require(item, option, fix)
        return self.header.require(item, option)

    def check_features(self, features: list[str], label: str | None) -> None:
        """Refuse features that make no table together with the joined ones: namesakes, too many, or none."""
        taken = {str(name).casefold() for name in (*features, label)}
        clashes = [name.casefold() for name in self.joined_features if name.casefold() in taken]
        if clashes:
            cause = f"it has a column {clashes[0]!r}, and so has a file of --data.join"
            raise UserError(f"{self.name}: {cause}. Rename one of them.")
        count = len(features) + len(self.joined_features) + len(self.formulas.features)
        if count > MAX_COLUMNS:
            cause = (
                f"with the joined columns and the formulas it has {count:,} features, and the limit is {MAX_COLUMNS:,}"
            )
            raise UserError(f"{self.name}: {cause}. List those that you need under a join's `columns`.")
        if not count:
            fix = "Check --data.features and --data.exclude."
            raise UserError(f"{self.name}: no numeric column is left to be a feature. {fix}")
