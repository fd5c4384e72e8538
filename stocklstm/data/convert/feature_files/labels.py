"""A feature file's label, which is read either as classes or as numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from stocklstm.data.convert.feature_files.schema import FeatureSchema
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.rows import Labels
from stocklstm.data.convert.staging.classes import ClassColumn
from stocklstm.data.convert.staging.sorted_rows import StockChunk
from stocklstm.data.table import ClassValue
from stocklstm.errors import UserError
from stocklstm.objectives import target_named

_LARGEST_USUAL_RETURN = 0.2  # a column whose median size is larger holds no returns


@dataclass(frozen=True)
class Labeller:
    labels_of: Callable[[StockChunk], Labels]
    forward_return: str | None = None  # the label's column, if it also serves as the forward return


class LabelMaker(ABC):
    """It says which column staging must read for the label, and afterwards how that column becomes labels."""

    class_column: ClassColumn | None
    numeric_columns: list[str]

    @abstractmethod
    def find_classes(self) -> list[ClassValue]:
        """Call it once the file is staged. There are no classes if the label is a number."""

    @abstractmethod
    def labeller(self, first_chunk: StockChunk) -> Labeller: ...


def choose_label_maker(job: Job, schema: FeatureSchema) -> LabelMaker:
    if target_named(job.options.target).has_classes:
        return ClassLabels(job, schema)
    return NumberLabels(job, schema)


class ClassLabels(LabelMaker):
    def __init__(self, job: Job, schema: FeatureSchema) -> None:
        self._source = job.name
        self._column = ClassColumn(schema.label, job.options.classes, is_only_scored=job.trained_on is not None)
        self.class_column = self._column if schema.label else None
        self.numeric_columns = []

    def find_classes(self) -> list[ClassValue]:
        classes, _ = self._column.find_classes()
        if len(classes) < 2:
            held = f"only the class {classes[0]}" if classes else "no label"
            fix = "Name a column with two or more classes with --data.label."
            raise UserError(f"{self._source}: the label column {self._column.name!r} holds {held}. {fix}")
        return classes

    def labeller(self, first_chunk: StockChunk) -> Labeller:
        if self.class_column is None:
            return Labeller(_no_labels)
        _, class_of_code = self._column.find_classes()
        return Labeller(lambda chunk: Labels(class_of_code[chunk.class_code]))


class NumberLabels(LabelMaker):
    def __init__(self, job: Job, schema: FeatureSchema) -> None:
        self._label = schema.label
        self._forward_return = schema.roles.get("forward_return")
        self._warnings = job.warnings
        self.class_column = None
        self.numeric_columns = [schema.label] if schema.label else []

    def find_classes(self) -> list[ClassValue]:
        return []

    def labeller(self, first_chunk: StockChunk) -> Labeller:
        """The first stocks show whether the label holds classes, returns or other numbers."""
        label = self._label
        if label is None:
            return Labeller(_no_labels)
        values = first_chunk.values[label]
        known = values[np.isfinite(values)]
        if _are_whole(known):
            self._warn(whole_numbers_warning(label, self._forward_return))
            return Labeller(partial(_numbers_in, self._forward_return or label))
        if _look_like_returns(known) and not self._forward_return:
            self._warn(f"{label!r} is taken for the forward return in the report. If it is not, add forward_return.")
            return Labeller(partial(_numbers_in, label), forward_return=label)
        return Labeller(partial(_numbers_in, label))

    def _warn(self, warning: str) -> None:
        if warning not in self._warnings:  # each scan of the rows asks for a labeller
            self._warnings.append(warning)


def whole_numbers_warning(label: str, forward_return: str | None) -> str:
    """For a label that looks like classes, when a number is to be predicted."""
    if forward_return:
        return f"{label!r} holds classes, so the target comes from {forward_return!r}."
    return f"{label!r} holds whole numbers. If they are classes, add a column forward_return to predict."


def _no_labels(chunk: StockChunk) -> Labels:
    return Labels.blank(len(chunk.day))


def _numbers_in(column: str, chunk: StockChunk) -> Labels:
    values = chunk.values[column]
    return Labels.of_numbers(np.where(np.isinf(values), np.nan, values))


def _are_whole(values: np.ndarray) -> bool:
    return len(values) > 0 and bool((values == values.round()).all())


def _look_like_returns(values: np.ndarray) -> bool:
    return len(values) > 0 and -1 <= values.min() < 0 and np.median(np.abs(values)) < _LARGEST_USUAL_RETURN
