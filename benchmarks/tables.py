"""Markdown tables, in which each section shows its figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    rule = ["---"] * len(header)
    lines = [" | ".join(map(str, cells)) for cells in (header, rule, *rows)]
    return "\n".join(f"| {line} |" for line in lines)


def measures(results: dict[str, str]) -> str:
    """A table of single figures, each with its description."""
    return table(("measure", "result"), results.items())


def one_below_another(*tables: str) -> str:
    return "\n\n".join(tables)


@dataclass(frozen=True)
class ErrorRates:
    """What `calibration` counts for each kind of market."""

    counts: dict[str, dict[str, int]]

    def markdown(self) -> str:
        header = (
            "market",
            "markets",
            "log loss beats the prior",
            "rank IC beats zero",
            "skill",
            "skill, monitor `sharpe`",
        )
        return table(header, [(market, *counts.values()) for market, counts in self.counts.items()])
