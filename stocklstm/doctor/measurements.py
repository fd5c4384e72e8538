"""What the doctor has measured, before anything is concluded from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from stocklstm.data.windows.plan import divide_up
from stocklstm.doctor.experiments import NO_CHANGE, Experiment
from stocklstm.doctor.setup_checks import Check
from stocklstm.doctor.tuning import Tuning
from stocklstm.doctor.variants import Comparison, Speed

NEAR_BEST = 0.9  # a batch size that reaches this share of the best speed is large enough


@dataclass(frozen=True)
class Outcome:
    """How one experiment went."""

    experiment: Experiment
    speed: Speed
    against_config: Comparison
    micro_batches: int  # in a step
    training_labels: int  # in an epoch
    labels_in_step: int  # the batch size, as the epoch's plan has rounded it

    @property
    def varies(self) -> str:
        return self.experiment.varies

    @property
    def batch_size(self) -> int:
        return self.experiment.variant.batch_size

    @property
    def ratio(self) -> float:
        return self.against_config.ratio

    @property
    def updates_per_epoch(self) -> int:
        return divide_up(self.training_labels, self.labels_in_step)

    @property
    def step_seconds(self) -> float | None:
        """None if it ran out of memory."""
        if not self.speed.rate:
            return None
        return min(self.labels_in_step, self.training_labels) / self.speed.rate


@dataclass(frozen=True)
class Measurements:
    outcomes: Sequence[Outcome]  # the first is that of the user's own config
    tuning: Tuning
    checks: Sequence[Check]
    flops_per_second: float
    matmul_flops_per_second: float
    loader_samples_per_second: float
    disk_bytes_per_second: float
    not_measured: Sequence[Experiment] = ()  # time ran out before these

    @property
    def of_config(self) -> Outcome:
        return self.outcomes[0]

    @property
    def by_batch_size(self) -> list[Outcome]:
        """The config and the experiments on its batch size, from the smallest batch to the largest."""
        return sorted(self.varying(NO_CHANGE, "batch_size"), key=lambda outcome: outcome.batch_size)

    @property
    def enough_batch(self) -> Outcome:
        """The batch size at which a bigger one stops helping."""
        return smallest_fast_batch(self.by_batch_size)

    @property
    def has_found_enough_batch(self) -> bool:
        """Only a larger batch that ran no faster, or ran out of memory, shows where bigger stops helping."""
        return self.enough_batch is not self.by_batch_size[-1]

    def varying(self, *names: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.varies in names]


def smallest_fast_batch(outcomes: Sequence[Outcome]) -> Outcome:
    """It goes by the ratios within each round, since raw rates drift with the machine's load."""
    best_ratio = max(outcome.ratio for outcome in outcomes)
    near_best = [outcome for outcome in outcomes if outcome.ratio >= NEAR_BEST * best_ratio]
    return min(near_best, key=lambda outcome: outcome.batch_size)
