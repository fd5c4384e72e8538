"""The ways in which an epoch can be drawn into batches. The objective chooses one."""

from dataclasses import dataclass

import numpy as np

from stocklstm.data.windows.blocks import BlockPlan
from stocklstm.data.windows.plan import TrainingPlan
from stocklstm.data.windows.samples import Samples

EpochPlan = TrainingPlan | BlockPlan


@dataclass(frozen=True)
class Planner:
    samples: Samples
    is_end_row: np.ndarray  # marks the rows on which a training window ends
    labels_per_sequence: int
    batch_size: int
    micro_batch_size: int
    ranks: int = 1

    def single_sequences(self) -> TrainingPlan:
        """Each sequence is drawn on its own, so a batch mixes stocks and dates."""
        return TrainingPlan(
            self.is_end_row,
            self.labels_per_sequence,
            self.batch_size,
            self.micro_batch_size,
            self.ranks,
            self.samples.options.sequence_multiple,
            fewest_steps=self.samples.options.min_steps_per_epoch,
        )

    def blocks_of_dates(self) -> BlockPlan:
        """A batch holds many stocks over the same dates."""
        labels = int(np.count_nonzero(self.is_end_row))
        return BlockPlan(self.samples, labels, self.batch_size, self.ranks, self.samples.options.sequence_multiple)
