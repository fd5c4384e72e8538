"""The sampled seconds of a record, as shares by line."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stocklstm.timing.watching.inside.recording import Record
from stocklstm.timing.watching.inside.sampler import is_users


@dataclass(frozen=True)
class LineCost:
    line: dict[str, Any]  # file, line, function and code
    shares: dict[str, float]  # of all the sampled time, by phase

    @property
    def share(self) -> float:
        return sum(self.shares.values())

    @property
    def is_librarys(self) -> bool:
        return not is_users(self.line["file"])

    def share_in(self, *phases: str) -> float:
        return sum(self.shares.get(phase, 0.0) for phase in phases)

    def as_dict(self) -> dict[str, Any]:
        return self.line | {"share": self.share, "phase": max(self.shares, key=lambda phase: self.shares[phase])}


def line_costs(lines: Iterable[Record], counts_setup: bool) -> list[LineCost]:
    """The costliest comes first."""
    seconds: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for line in lines:
        key = tuple(item for item in line.items() if item[0] != "seconds")
        seconds[key].update({phase: s for phase, s in line["seconds"].items() if counts_setup or phase != "setup"})
    total = sum(phases.total() for phases in seconds.values()) or 1
    costs = [LineCost(dict(key), {phase: s / total for phase, s in phases.items()}) for key, phases in seconds.items()]
    return sorted((cost for cost in costs if cost.line["file"] and cost.share), key=lambda cost: -cost.share)


def with_probed_input(lines: list[Record], probed: list[Record], input_share: float) -> list[Record]:
    """The lines of items from all over the epoch take the place of those seen, with the epoch's share of a step."""
    others = [line | {"seconds": line["seconds"] | {"input": 0.0}} for line in lines]
    other_seconds = sum(s for line in others for phase, s in line["seconds"].items() if phase != "setup")
    input_seconds = (other_seconds or 1) * input_share / max(1 - input_share, 1e-3)
    scale = input_seconds / sum(line["seconds"]["input"] for line in probed)
    return [*others, *(line | {"seconds": {"input": scale * line["seconds"]["input"]}} for line in probed)]


def place(line: Mapping[str, Any]) -> str:
    """A library's file is named with its package, as in "torch's collate.py"."""
    path = Path(line["file"])
    name = path.name
    for number, folder in enumerate(path.parts[:-2]):
        if folder in ("site-packages", "dist-packages"):
            name = f"{path.parts[number + 1]}'s {path.name}"
    return f"{name}:{line['line']}" + ("" if line["function"] == "<module>" else f" in {line['function']}")
