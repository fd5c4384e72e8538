"""One pass over a DataLoader: how long it is, how much of it was seen, and what its batches held and cost."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler

from stocklstm.timing.torch_facts import count_loaded_samples, first_shape, loader_settings
from stocklstm.watching.inside.sampler import Line

_MOST_WAITS = 10_000  # that are kept, to tell whether they grow
_MOST_DRAWN_AHEAD = 1024


@dataclass
class Epoch:
    """One pass over a DataLoader, as far as it has been seen."""

    settings: dict[str, Any] = field(default_factory=dict)  # of the loader
    made_at: Line | None = None  # the line that made the loader
    length: int | None = None  # in batches
    is_ordered: bool = False
    dataset: Any = None  # to time items that the watch has not reached; it is let go at the end of the pass

    fetched: int = 0
    waits: list[float] = field(default_factory=list)  # the seconds of each fetch
    # The samples of batches that were fetched but not used yet.
    drawn_ahead: deque[int] = field(default_factory=lambda: deque(maxlen=_MOST_DRAWN_AHEAD))
    is_count_sure: bool = False
    _samples_are_second: bool = False  # as in [days, samples, features]

    @classmethod
    def of(cls, loader: DataLoader, made_at: Line | None) -> Epoch:
        is_stream = isinstance(loader.dataset, IterableDataset)
        is_sequential = isinstance(loader.sampler, SequentialSampler) and loader.batch_size is not None
        dataset = loader.dataset if is_sequential else None
        settings = loader_settings(loader)
        if type(loader.batch_sampler) is BatchSampler:  # Accelerate makes each loader anew, from its batch sampler
            settings["batch_size"] = loader.batch_sampler.batch_size
        return cls(settings, made_at, _batches_in(loader), is_stream or is_sequential, dataset)

    @property
    def share_seen(self) -> float:
        return min(1.0, max(1, self.fetched) / self.length) if self.length else 1.0

    def note_batch(self, batch: object, seconds: float) -> int:
        """Note a batch that took `seconds` to fetch, and return how many samples it holds."""
        self.fetched += 1
        if self.fetched <= _MOST_WAITS:
            self.waits.append(seconds)
        if self._samples_are_second:
            return sum(first_shape(batch)[1:2])
        samples = count_loaded_samples(batch)
        if self.fetched > 1:
            return samples

        # The first batch is full, so its size shows where the samples are.
        size = self.settings.get("batch_size") or 0
        self._samples_are_second = samples != size and first_shape(batch)[1:2] == (size,)
        self.is_count_sure = self._samples_are_second or samples == size or self.length == 1
        return size if self._samples_are_second else samples


def _batches_in(loader: DataLoader) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):  # a stream need not know
        return None
