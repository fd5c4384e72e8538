"""Turn a record's seconds into shares of the time: by line of code, and by module of the model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stocklstm.common import console
from stocklstm.watching.inside.recording import Record
from stocklstm.watching.inside.sampler import is_users

Module = Mapping[str, Any]

_PRINTED_MODULES = 5
_LEAST_SHARE = 0.01  # of both passes, for a module to be listed


@dataclass(frozen=True)
class LineCost:
    """The share of the time that one line holds."""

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
    """Return each line's cost, the costliest first."""
    seconds: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for line in lines:
        key = tuple(item for item in line.items() if item[0] != "seconds")
        seconds[key].update({phase: s for phase, s in line["seconds"].items() if counts_setup or phase != "setup"})
    total = sum(phases.total() for phases in seconds.values()) or 1
    costs = [LineCost(dict(key), {phase: s / total for phase, s in phases.items()}) for key, phases in seconds.items()]
    return sorted((cost for cost in costs if cost.line["file"] and cost.share), key=lambda cost: -cost.share)


def with_probed_input(lines: list[Record], probed: list[Record], input_share: float) -> list[Record]:
    """Replace the input lines that were seen by those of items from all over the epoch, at `input_share` of a step."""
    others = [line | {"seconds": line["seconds"] | {"input": 0.0}} for line in lines]
    other_seconds = sum(s for line in others for phase, s in line["seconds"].items() if phase != "setup")
    input_seconds = (other_seconds or 1) * input_share / max(1 - input_share, 1e-3)
    scale = input_seconds / sum(line["seconds"]["input"] for line in probed)
    return [*others, *(line | {"seconds": {"input": scale * line["seconds"]["input"]}} for line in probed)]


def place(line: Mapping[str, Any]) -> str:
    """Name a line by its file, number and function. A library's file gets its package, as in "torch's collate.py"."""
    path = Path(line["file"])
    name = path.name
    for number, folder in enumerate(path.parts[:-2]):
        if folder in ("site-packages", "dist-packages"):
            name = f"{path.parts[number + 1]}'s {path.name}"
    return f"{name}:{line['line']}" + ("" if line["function"] == "<module>" else f" in {line['function']}")


def module_shares(modules: Sequence[Module]) -> list[dict[str, Any]]:
    """Return each module's shares of both passes together, the costliest first."""
    total = sum(module["forward"] + module["backward"] for module in modules) or 1
    rows = [
        {
            "name": module["name"],
            "class": module["kind"],
            "calls": module["calls"],
            "forward": module["forward"] / total,
            "backward": module["backward"] / total,
        }
        for module in modules
    ]
    return sorted((row for row in rows if _share(row) >= _LEAST_SHARE), key=_share, reverse=True)


def costliest_module(shares: Sequence[Module]) -> str:
    return f"Of both passes, {_share(shares[0]):.0%} is in {_name(shares[0])}."


def modules_table(shares: Sequence[Module]) -> str:
    rows = []
    for module in shares[:_PRINTED_MODULES]:
        calls = f"{module['calls']:.0f}" if module["calls"] else ""
        rows.append((_name(module), calls, f"{module['forward']:.0%}", f"{module['backward']:.0%}"))
    return console.table(["module", "calls", "forward", "backward"], rows)


def _share(module: Module) -> float:
    return module["forward"] + module["backward"]


def _name(module: Module) -> str:
    if not module["class"] or module["class"] == module["name"]:
        return module["name"]
    return f"{module['name']} ({module['class']})"
