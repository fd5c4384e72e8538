"""One way to run the user's training, and how fast it ran."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stocklstm.model.module import StockLSTM
from stocklstm.training.assembly import Placement, sequences_in_micro_batch

TIE = 0.05  # speeds that differ by less than this share are a tie
ENOUGH_ROUNDS = 3
TIE_IN_FEW_ROUNDS = 0.5  # with fewer rounds, a busy moment can make a gap this wide
WIDE_GAP = 0.2  # when speeds differ by more than this, one round that disagrees is treated as noise


@dataclass(frozen=True)
class Variant:
    """All that an experiment may change. The rest of a trial is as the user's settings say."""

    accelerator: str
    precision: str
    layout: str
    batch_size: int
    micro_batch_size: int
    threads: int
    kernel: str = "torch"
    labels_per_sequence: int = 1
    preallocated: bool = False  # a few batches are made once and reused, so that input costs nothing

    @property
    def placement(self) -> Placement:
        return Placement(self.accelerator, self.precision)

    @property
    def sequences_in_micro_batch(self) -> int:
        """Fewer than `micro_batch_size` if the whole batch has fewer."""
        return sequences_in_micro_batch(self.batch_size, self.labels_per_sequence, self.micro_batch_size)

    def with_kernel_for(self, model: StockLSTM) -> "Variant":
        """With the kernel that `fit` would choose."""
        kernel = self.placement.kernel(model, self.sequences_in_micro_batch)
        return replace(self, kernel=kernel.name)


@dataclass(frozen=True)
class Comparison:
    ratio: float  # of one speed to the other; 0 if the first ran out of memory
    is_tie: bool

    @property
    def is_faster(self) -> bool:
        return self.ratio > 1 and not self.is_tie


@dataclass(frozen=True)
class Speed:
    """What the rounds of one variant came to."""

    rates: Sequence[float] = ()  # samples/s in each round
    memory_bytes: int = 0
    out_of_memory: bool = False

    @property
    def rate(self) -> float:
        if self.out_of_memory or not self.rates:
            return 0.0
        return statistics.median(self.rates)

    @property
    def is_known(self) -> bool:
        """False if time ran out before its first round."""
        return bool(self.rates) or self.out_of_memory

    def with_round(self, rate: float, memory_bytes: int) -> "Speed":
        """The most memory of any round counts, since a round may begin on an epoch's last batch, which is short."""
        return Speed((*self.rates, rate), max(self.memory_bytes, memory_bytes))

    def against(self, other: "Speed") -> Comparison:
        """Round by round. It is a tie if the gap is small, or if the rounds disagree on the winner."""
        ratios = [mine / theirs for mine, theirs in zip(self.rates, other.rates, strict=False)]
        if self.out_of_memory or not ratios:
            return Comparison(0.0, is_tie=False)
        ratio = statistics.median(ratios)
        gap = abs(ratio - 1)
        disagreeing = sum((each > 1) != (ratio > 1) for each in ratios)
        least_gap = TIE if len(ratios) >= ENOUGH_ROUNDS else TIE_IN_FEW_ROUNDS
        tolerated = 1 if gap > WIDE_GAP else 0
        return Comparison(ratio, is_tie=gap < least_gap or disagreeing > tolerated)
