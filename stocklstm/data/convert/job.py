"""What a pipeline is given: the opened files, the options, and a place for what it has to tell the user."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from stocklstm.compat.reading import ReadingRules
from stocklstm.config.options import ReadingOptions
from stocklstm.data.read.header import Header
from stocklstm.data.read.text_header import MAX_COLUMNS
from stocklstm.errors import UserError


@dataclass(frozen=True)
class Job:
    name: str  # the path, as the user gave it
    headers: list[Header]  # one for each file or sheet
    options: ReadingOptions  # for the main file: its lists of features lack those that come from `data.join`
    rules: ReadingRules
    joined_features: list[str]
    folder: Path  # for the table, and for scratch files named *.tmp
    trained_on: str | None  # for a file that a checkpoint is to score: the kind of file that it was trained on
    warnings: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # the rows that each rule touched, in the order shown

    @property
    def header(self) -> Header:
        """The first file's, which decides the columns."""
        return self.headers[0]

    def column_for(self, item: int | str, option: str) -> str:
        """The column that an item of `data.features`, `extra_features` or `exclude` names."""
        if self.trained_on and option == "features":  # the list is the checkpoint's, so the user cannot change it
            fix = "The checkpoint was trained with it: give a file that has all its features."
            return self.header.require(item, option, fix)
        return self.header.require(item, option)

    def check_features(self, features: list[str], label: str | None) -> None:
        """The main file's features and the joined ones must make a table together."""
        taken = {str(name).casefold() for name in (*features, label)}
        clashes = [name.casefold() for name in self.joined_features if name.casefold() in taken]
        if clashes:
            cause = f"it has a column {clashes[0]!r}, and so has a file of --data.join"
            raise UserError(f"{self.name}: {cause}. Rename one of them.")
        count = len(features) + len(self.joined_features)
        if count > MAX_COLUMNS:
            cause = f"with the joined columns it has {count:,} features, and the limit is {MAX_COLUMNS:,}"
            raise UserError(f"{self.name}: {cause}. List those that you need under a join's `columns`.")
        if not features and not self.joined_features:
            fix = "Check --data.features and --data.exclude."
            raise UserError(f"{self.name}: no numeric column is left to be a feature. {fix}")
