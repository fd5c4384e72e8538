"""How many neighbouring windows share one sequence. docs/training.md has a drawing."""

from dataclasses import dataclass
from typing import Any

from stocklstm.data.table import Table
from stocklstm.data.windows.samples import Samples


@dataclass(frozen=True)
class Sharing:
    """How windows were shared in training. It is saved, so that scoring never uses longer sequences."""

    labels: int  # the most in one sequence
    weeks: int  # whole weeks between the rows of a stock; 0 for daily data


def most_labels_in_sequence(look_back: int, labels_per_sequence: int, batch_size: int) -> int:
    """With a `look_back` of 1, nothing is shared: every row ends a window, so a sequence could span two stocks."""
    if look_back == 1:
        return 1
    return min(labels_per_sequence, batch_size)


def sharing_of_training(samples: Samples, most_labels: int) -> Sharing:
    """A sequence has fewer than `most_labels` if no stock has that many training windows in a row."""
    labels = min(most_labels, samples.longest_training_run)
    return Sharing(max(1, labels), _weeks_between_rows(samples.table))


def estimated_sharing(trained: dict[str, Any], samples: Samples, most_labels: int) -> Sharing:
    """For a checkpoint that does not record its sharing: the most that its options, `trained`, allowed.

    If `samples` are those that it was trained on, their own limits hold too.
    """
    labels = most_labels_in_sequence(trained["look_back"], trained["labels_per_sequence"], trained["batch_size"])
    if samples.is_new_data:
        return Sharing(labels, _weeks_between_rows(samples.table))
    return sharing_of_training(samples, min(labels, most_labels))


def _weeks_between_rows(table: Table) -> int:
    return round(table.period.calendar_days / 7)
