"""The doctor's measurements, before anything is concluded from them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stocklstm.data.windows.plan import divide_up
from stocklstm.doctor.experiments import NO_CHANGE, Experiment
from stocklstm.doctor.setup_checks import Check

TIE = 0.05  # speeds that differ by less than this share are a tie
ENOUGH_ROUNDS = 3
TIE_IN_FEW_ROUNDS = 0.5  # with fewer rounds, a busy moment can make a gap this wide
WIDE_GAP = 0.2  # when speeds differ by more than this, one round that disagrees is treated as noise
NEAR_BEST = 0.9  # a batch size that reaches this share of the best speed is large enough


@dataclass(frozen=True)
class Comparison:
    """One speed set against another."""

    ratio: float  # of one speed to the other; 0 if the first ran out of memory
    is_tie: bool

    @property
    def is_faster(self) -> bool:
        return self.ratio > 1 and not self.is_tie


@dataclass(frozen=True)
class Speed:
    """The speed and the memory of one variant, over its rounds."""

    rates: Sequence[float] = ()  # samples/s in each round
    memory_bytes: int = 0
    out_of_memory: bool = False

    @property
    def rate(self) -> float:
        """The median samples/s, or 0 if it never ran."""
        if self.out_of_memory or not self.rates:
            return 0.0
        return statistics.median(self.rates)

    @property
    def is_known(self) -> bool:
        """Whether it has run or has run out of memory, before time ran out."""
        return bool(self.rates) or self.out_of_memory

    def with_round(self, rate: float, memory_bytes: int) -> "Speed":
        """Add a round.

        The most memory of any counts, since a round may begin on an epoch's last batch, which is short.
        """
        return Speed((*self.rates, rate), max(self.memory_bytes, memory_bytes))

    def against(self, other: "Speed") -> Comparison:
        """Compare two speeds round by round.

        It is a tie if the gap is small, or if the rounds disagree on the winner.
        """
        ratios = [mine / theirs for mine, theirs in zip(self.rates, other.rates, strict=False)]
        if self.out_of_memory or not ratios:
            return Comparison(0.0, is_tie=False)
        ratio = statistics.median(ratios)
        gap = abs(ratio - 1)
        disagreeing = sum((each > 1) != (ratio > 1) for each in ratios)
        least_gap = TIE if len(ratios) >= ENOUGH_ROUNDS else TIE_IN_FEW_ROUNDS
        tolerated = 1 if gap > WIDE_GAP else 0
        return Comparison(ratio, is_tie=gap < least_gap or disagreeing > tolerated)


@dataclass(frozen=True)
class Outcome:
    """The result of one experiment."""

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
        """The time of one step, or None if it ran out of memory."""
        if not self.speed.rate:
            return None
        return min(self.labels_in_step, self.training_labels) / self.speed.rate


@dataclass(frozen=True)
class Tuning:
    """The settings that were confirmed to train faster, and that leave what is learnt alone."""

    changes: Mapping[str, Any] = field(default_factory=dict)  # by config key; none if nothing was faster
    speedup: float = 1.0
    is_complete: bool = True  # False if time ran out before the winners could be confirmed


@dataclass(frozen=True)
class GraphTrial:
    """What came of trying `cuda_graph`."""

    problem: str | None = None  # why the graph cannot be used
    loss_gap: float | None = None  # the largest difference from the ordinary step's losses, as a share of them
    speedup: float | None = None
    is_tie: bool = False

    @property
    def gain(self) -> float:
        """The speed-up from turning it on, or 1 if there is none beyond the noise."""
        return 1.0 if self.is_tie else max(1.0, self.speedup or 1.0)

    @property
    def text(self) -> str:
        if self.problem:
            return f"Leave --cuda_graph off: {self.problem}"
        losses = f"Its losses were within {self.loss_gap:.2%} of the ordinary step's."
        speed = "tied with the ordinary step" if self.is_tie else f"ran {self.speedup:.2f}x as fast"
        return f"--cuda_graph=true {speed}. {losses}"


@dataclass(frozen=True)
class Measurements:
    """All that the doctor has measured."""

    outcomes: Sequence[Outcome]  # the first is that of the user's own config
    tuning: Tuning
    checks: Sequence[Check]
    flops_per_second: float
    matmul_flops_per_second: float
    loader_samples_per_second: float
    disk_bytes_per_second: float
    not_measured: Sequence[Experiment] = ()  # time ran out before these
    graph: GraphTrial | None = None  # only on a GPU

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
        """Whether a batch larger than `enough_batch` was tried, and ran no faster or ran out of memory."""
        return self.enough_batch is not self.by_batch_size[-1]

    def varying(self, *names: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.varies in names]


def smallest_fast_batch(outcomes: Sequence[Outcome]) -> Outcome:
    """Return the smallest batch that is near the best speed.

    It goes by the ratios within each round, since raw rates drift with the machine's load.
    """
    best_ratio = max(outcome.ratio for outcome in outcomes)
    near_best = [outcome for outcome in outcomes if outcome.ratio >= NEAR_BEST * best_ratio]
    return min(near_best, key=lambda outcome: outcome.batch_size)
