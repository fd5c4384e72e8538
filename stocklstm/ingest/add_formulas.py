"""Add the features that are formulas to a file's rows, which come in chunks of whole stocks.

An operator across stocks needs all rows of a date. Then the chunks wait on the disk, and are read once for each stage.
"""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from stocklstm.common import console
from stocklstm.ingest.formulas.across_stocks import Dates
from stocklstm.ingest.formulas.compute import compute
from stocklstm.ingest.formulas.graph import Node, in_order
from stocklstm.ingest.formulas.operators import OPERATORS
from stocklstm.ingest.periods import Period
from stocklstm.ingest.rows import Rows

BLOCK_ROWS = 1 << 22  # of whole dates
_MOST_DAYS = 2000  # in a block, since `peer_mean` lays it out as a grid of days and stocks


def with_formulas(
    chunks: Iterable[Rows], formulas: dict[str, Node], calendar: np.ndarray | None, folder: Path
) -> Iterator[Rows]:
    """Yield the chunks with these features added, and without their `inputs`. Scratch files go into `folder`."""
    outputs = list(formulas.values())
    across = [node for node in in_order(outputs, lambda node: False) if node.needs_all_stocks]
    needed = frozenset().union(*(node.columns for node in outputs))
    chunks = (replace(chunk, inputs={name: _columns(chunk)[name] for name in needed}) for chunk in chunks)
    with_known: Iterable[tuple[Rows, dict[Node, np.ndarray]]] = ((chunk, {}) for chunk in chunks)
    if across:
        assert calendar is not None
        with_known = _Stages(chunks, folder).chunks_with(across, calendar)
    for chunk, known in with_known:
        values = compute(outputs, _firms(chunk), chunk.inputs, known)
        yield replace(chunk, features=chunk.features | dict(zip(formulas, values, strict=True)), inputs={})


def _columns(chunk: Rows) -> dict[str, np.ndarray]:
    return chunk.features | chunk.inputs


def _firms(chunk: Rows) -> np.ndarray:
    return chunk.stock if chunk.firm is None else chunk.firm


class _Stages:
    """A file's chunks on the disk, and beside them the values of its operators across stocks."""

    def __init__(self, chunks: Iterable[Rows], folder: Path) -> None:
        self._folder = folder
        self._files: list[Path] = []
        self._known: dict[Node, Path] = {}
        keys = []
        stocks = 0
        for chunk in chunks:
            self._files.append(folder / f"chunk-{len(self._files)}.tmp")
            with self._files[-1].open("wb") as file:
                pickle.dump(chunk, file, protocol=5)
            firm = np.cumsum(np.diff(_firms(chunk), prepend=-1) != 0, dtype=np.int32) + stocks
            stocks = int(firm[-1])
            keys.append((firm, chunk.day.astype(np.int32), np.broadcast_to(chunk.eligible, len(firm))))
        self._firm, self._day, self._eligible = map(np.concatenate, zip(*keys, strict=True))

    def chunks_with(self, across: list[Node], calendar: np.ndarray) -> Iterator[tuple[Rows, dict[Node, np.ndarray]]]:
        """Compute these nodes, and then yield each chunk with their values."""
        with console.progress("Comparing stocks", len(across), " formulas", unit_scale=False, delay=1) as bar:
            for stage in sorted({node.stage for node in across}):
                nodes = [node for node in across if node.stage == stage]
                operands = self._stored(list(dict.fromkeys(each for node in nodes for each in node.inputs)))
                for node in nodes:
                    self._known[node] = self._across(node, [operands[each] for each in node.inputs], calendar)
                    bar.update()
                for path in operands.values():
                    path.unlink()
        yield from self._chunks()

    def _chunks(self) -> Iterator[tuple[Rows, dict[Node, np.ndarray]]]:
        start = 0
        for chunk_path in self._files:
            with chunk_path.open("rb") as file:
                chunk = pickle.load(file)
            count = len(chunk.day)
            yield chunk, {node: np.fromfile(path, count=count, offset=8 * start) for node, path in self._known.items()}
            start += count

    def _stored(self, nodes: list[Node]) -> dict[Node, Path]:
        """Compute nodes for all rows, each into a file."""
        paths = {node: self._folder / f"operand-{number}.tmp" for number, node in enumerate(nodes)}
        for chunk, known in self._chunks():
            for node, values in zip(nodes, compute(nodes, _firms(chunk), chunk.inputs, known, np.float64), strict=True):
                with paths[node].open("ab") as file:
                    values.tofile(file)
        return paths

    def _across(self, node: Node, operands: list[Path], calendar: np.ndarray) -> Path:
        operator = OPERATORS[node.operator]
        path = self._folder / f"across-{len(self._known)}.tmp"
        found = np.memmap(path, np.float64, "w+", shape=len(self._day))
        days_in_block = min(max(1, len(calendar) * BLOCK_ROWS // len(self._day)), _MOST_DAYS)
        for first_day in range(0, len(calendar), days_in_block):
            is_read = self._day >= first_day - operator.rows_before()
            rows = np.flatnonzero(is_read & (self._day < first_day + days_in_block))
            is_wanted = self._day[rows] >= first_day
            if not is_wanted.any():
                continue
            keys = (self._firm[rows], self._day[rows], self._eligible[rows])
            dates = Dates(*keys, first_day, calendar, Period.of(calendar))
            with np.errstate(all="ignore"):
                values = operator.compute(
                    dates, *(np.asarray(np.memmap(each, np.float64, "r")[rows]) for each in operands)
                )
            found[rows[is_wanted]] = values[is_wanted]
        return path
