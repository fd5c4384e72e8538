"""Finished rows and their labels, as the pipelines hand them to the writer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from stocklstm.ingest.staging.sorted_rows import SortedRows
from stocklstm.ingest.table import NO_LABEL, ClassValue

if TYPE_CHECKING:
    from stocklstm.ingest.formulas.graph import Node
    from stocklstm.ingest.side_files.universe import Universe


@dataclass(frozen=True)
class Labels:
    """The labels of some rows, which are either classes or numbers."""

    classes: np.ndarray  # each row's class, or NO_LABEL. Rows that have a number are all of class 0.
    numbers: np.ndarray | None = None

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "Labels":
        classes = np.where(np.isnan(numbers), NO_LABEL, 0).astype(np.int8)
        return cls(classes, numbers.astype(np.float32))

    @classmethod
    def blank(cls, rows: int) -> "Labels":
        return cls(np.full(rows, NO_LABEL, np.int8))

    @property
    def missing(self) -> np.ndarray:
        return self.classes == NO_LABEL

    @property
    def values(self) -> np.ndarray:
        """Each row's number or class, and NaN where it has no label."""
        if self.numbers is not None:
            return self.numbers
        return np.where(self.missing, np.nan, self.classes)


@dataclass(frozen=True)
class Rows:
    """The finished rows of some whole stocks, sorted by stock and day."""

    stock: np.ndarray  # the stock's index in the table's ids
    day: np.ndarray  # the date's index in the calendar
    features: dict[str, np.ndarray]
    labels: Labels
    extras: dict[str, np.ndarray]  # columns that are stored but never fed to the model
    traded: np.ndarray | bool = True  # a row that is not counts as a gap in its stock's history
    eligible: np.ndarray | bool = True  # the row passes the filters, and so may end a window
    overrun: np.ndarray | int = 0  # the days by which a halt makes the row's label end after its horizon
    traits: dict[str, np.ndarray] = field(default_factory=dict)  # see `TRAITS`
    inputs: dict[str, np.ndarray] = field(default_factory=dict)  # what formulas read beside `features`
    firm: np.ndarray | None = None  # where it differs from `stock`, since a ticker may change hands

    def part(self, rows: slice | np.ndarray) -> "Rows":
        """Return some of the rows."""

        def of_each(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: values[rows] for name, values in columns.items()}

        numbers = self.labels.numbers
        return Rows(
            stock=self.stock[rows],
            day=self.day[rows],
            features=of_each(self.features),
            labels=Labels(self.labels.classes[rows], None if numbers is None else numbers[rows]),
            extras=of_each(self.extras),
            traded=np.broadcast_to(self.traded, self.stock.shape)[rows],
            eligible=np.broadcast_to(self.eligible, self.stock.shape)[rows],
            overrun=np.broadcast_to(self.overrun, self.stock.shape)[rows],
            traits=of_each(self.traits),
            inputs=of_each(self.inputs),
            firm=None if self.firm is None else self.firm[rows],
        )


@dataclass(frozen=True)
class Converted:
    """A file that is ready to be written. The fields after `rows` mean what they do in `Table`."""

    sorted_rows: SortedRows  # it knows the stocks and the calendar
    rows: Iterator[Rows]  # each chunk is made when it is asked for
    kind: str
    returns: str | None
    features: list[str]
    own_features: list[str]
    label: str | None
    classes: list[ClassValue]
    horizon: int
    span: float
    left_out: dict[str, str]
    built_in: dict[str, "Node"]  # those of `features` that are still to be computed
    universe: "Universe | None"
    column_warnings: list[str]  # about the choice of columns. They are shown after the job's warnings.
